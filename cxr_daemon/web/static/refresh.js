// Keeps the worklist current, without moving the keyboard's focus or the row that the user is about to click.
import { askForPage, repeat } from "./polling.js";

const PARTS = ["banners", "counts", "list"];
const TOUCH_REACTION_MS = 600;
const list = document.getElementById("list");
const held = document.getElementById("held");
let pointer = null;
let reorderedAt = -Infinity;

function rowUnderPointer() {
  return pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(".rows tbody tr")?.id;
}

function order() {
  return [...list.querySelectorAll("tbody tr")].map((row) => row.id).join();
}

// Put a part's new content in its place, and return a function that puts the old back.
function swap(id, fresh) {
  const shown = document.getElementById(id), next = fresh.getElementById(id);
  if (shown.innerHTML === next.innerHTML) return () => {};
  const old = [...shown.childNodes];
  shown.replaceChildren(...next.childNodes);
  return () => shown.replaceChildren(...old);
}

async function refresh() {
  const fresh = await askForPage(location.href);
  document.title = fresh.title;
  if (pointer?.isDown) return;
  const focused = document.activeElement.id, pointed = rowUnderPointer(), before = order(), top = scrollY;
  const undo = Object.fromEntries(PARTS.map((id) => [id, swap(id, fresh)]));
  held.hidden = !pointed || rowUnderPointer() === pointed;
  if (!held.hidden) {
    undo.banners();
    undo.list();
    scrollTo(scrollX, top);
  }
  if (order() !== before) reorderedAt = performance.now();
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

const refreshNow = repeat(refresh);

function point(where) {
  pointer = where;
  if (!held.hidden && !rowUnderPointer()) refreshNow();
}

for (const kind of ["pointermove", "pointerdown", "pointerup"]) {
  document.addEventListener(kind, (event) => {
    const isLifted = event.pointerType === "touch" && kind === "pointerup";
    point(isLifted ? null : { x: event.clientX, y: event.clientY, isDown: event.buttons > 0 });
  });
}
document.addEventListener("pointercancel", () => point(null));
document.documentElement.addEventListener("mouseleave", () => point(null));
document.addEventListener("keydown", () => point(null));

// A finger gives no warning, so a tap that comes just after the rows have moved is dropped.
list.addEventListener("click", (event) => {
  if (event.pointerType === "touch" && performance.now() - reorderedAt < TOUCH_REACTION_MS) event.preventDefault();
});
