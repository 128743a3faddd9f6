// One key for each action: an element with data-key is clicked, or focused if it is a text field.
const ROW_STEPS = { j: 1, arrowdown: 1, k: -1, arrowup: -1 };
const SAME_KEYS = { "=": "+" };

function moveAmongRows(step) {
  const rows = [...document.querySelectorAll("a.row")];
  const next = rows.indexOf(document.activeElement) + step;
  rows[Math.min(Math.max(next, 0), rows.length - 1)]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !event.key) return;
  const key = SAME_KEYS[event.key] ?? event.key.toLowerCase();
  if (event.target.matches("input:not([type=checkbox], [type=radio]), select")) {
    if (key === "escape") event.target.blur();
    return;
  }
  // Enter in a form's tick box would press its first button, which gives an opinion.
  if (key === "enter" && event.target.matches("input")) return event.preventDefault();
  const target = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (ROW_STEPS[key] && document.querySelector("a.row")) {
    moveAmongRows(ROW_STEPS[key]);
  } else if (!target || event.repeat) {
    return;
  } else if (target.matches("[type=search]")) {
    target.focus();
  } else {
    target.click();
  }
  event.preventDefault();
});

document.addEventListener("change", (event) => {
  if (event.target.matches(".filters select")) event.target.form.requestSubmit();
});

document.addEventListener("click", (event) => {
  event.target.closest("[data-dismiss]")?.parentElement.remove();
});
