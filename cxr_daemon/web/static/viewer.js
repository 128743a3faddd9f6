// The viewer's tools, and the mouse, touch and keys that work them.
import { Film } from "./film.js";

const ZOOM_STEP = 1.4;
const ARROWS = { ArrowLeft: [-30, 0], ArrowRight: [30, 0], ArrowUp: [0, -30], ArrowDown: [0, 30] };
const viewer = document.querySelector(".viewer");
const films = [...viewer.querySelectorAll(".stage:has(.picture)")].map((stage) => new Film(stage));
const swatches = [...document.querySelectorAll("[data-outline]")];
const imageButtons = [...viewer.querySelectorAll("[data-show]")];

function isPressed(button) {
  return button.getAttribute("aria-pressed") === "true";
}

function press(button, isOn) {
  button.setAttribute("aria-pressed", isOn);
}

function shownFilms() {
  return films.filter((film) => film.stage.clientWidth);
}

function isWindowing() {
  return viewer.classList.contains("windowing");
}

function showOutlines() {
  const showsAny = isPressed(viewer.querySelector("[data-tool=outlines]"));
  for (const outline of viewer.querySelectorAll("[data-finding]")) {
    const swatch = swatches.find((each) => each.dataset.outline === outline.dataset.finding);
    outline.classList.toggle("off", !showsAny || Boolean(swatch && !isPressed(swatch)));
  }
}

function showImage(button) {
  for (const other of imageButtons) press(other, other === button);
  for (const figure of viewer.querySelectorAll(".current .film")) figure.hidden = figure.dataset.image !== button.dataset.show;
}

function invert(isOn) {
  for (const film of films) {
    film.isInverted = isOn;
    film.draw();
  }
}

function reset() {
  press(viewer.querySelector("[data-tool=invert]"), false);
  invert(false);
  for (const film of films) film.reset();
}

const TOOLS = {
  "zoom-in": () => shownFilms().forEach((film) => film.zoomBy(ZOOM_STEP)),
  "zoom-out": () => shownFilms().forEach((film) => film.zoomBy(1 / ZOOM_STEP)),
  window: (isOn) => viewer.classList.toggle("windowing", isOn),
  map: (isOn) => viewer.classList.toggle("with-map", isOn),
  previous: (isOn) => { viewer.querySelector(".previous").hidden = !isOn; },
  outlines: showOutlines,
  invert,
  reset,
};

function followPointers(film) {
  const { stage } = film;
  const pointers = new Map();
  const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

  stage.addEventListener("pointerdown", (event) => {
    stage.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
  });
  stage.addEventListener("pointermove", (event) => {
    const from = pointers.get(event.pointerId), to = { x: event.clientX, y: event.clientY };
    if (!from) return;
    pointers.set(event.pointerId, to);
    const otherFinger = [...pointers.values()].find((point) => point !== to);
    if (otherFinger) {
      film.zoomBy(distance(to, otherFinger) / (distance(from, otherFinger) || 1), otherFinger);
    } else if (isWindowing() || event.buttons & 2) {
      film.windowBy(to.x - from.x, to.y - from.y);
    } else {
      film.panBy(to.x - from.x, to.y - from.y);
    }
  });
  stage.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
  stage.addEventListener("contextmenu", (event) => event.preventDefault());
  stage.addEventListener("dblclick", () => film.reset());
  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    film.zoomBy(Math.exp(-event.deltaY / 500), { x: event.clientX, y: event.clientY });
  }, { passive: false });
}

films.forEach(followPointers);

for (const button of viewer.querySelectorAll("[data-tool]")) {
  button.addEventListener("click", () => {
    if (button.hasAttribute("aria-pressed")) press(button, !isPressed(button));
    TOOLS[button.dataset.tool](isPressed(button));
  });
}
for (const swatch of swatches) {
  swatch.addEventListener("click", () => {
    press(swatch, !isPressed(swatch));
    showOutlines();
  });
}
for (const button of imageButtons) button.addEventListener("click", () => showImage(button));

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
  const step = { j: 1, k: -1 }[event.key.toLowerCase()];
  if (step && imageButtons.length) {
    showImage(imageButtons.at((imageButtons.findIndex(isPressed) + step) % imageButtons.length));
  } else if (ARROWS[event.key]) {
    event.preventDefault();
    for (const film of shownFilms()) {
      if (isWindowing()) film.windowBy(...ARROWS[event.key]);
      else film.panBy(...ARROWS[event.key]);
    }
  }
});
