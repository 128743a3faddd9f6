// One key for each action: an element with data-key is clicked, or focused if it is a text field.
function move(step) {
  const rows = [...document.querySelectorAll("a.row")];
  const next = rows.indexOf(document.activeElement) + step;
  rows[Math.min(Math.max(next, 0), rows.length - 1)]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (key === "escape") event.target.blur();
    return;
  }
  const step = { j: 1, arrowdown: 1, k: -1, arrowup: -1 }[key];
  const target = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (step && document.querySelector("a.row")) move(step);
  else if (target && !event.repeat) target.matches("[type=search]") ? target.focus() : target.click();
  else return;
  event.preventDefault();
});
