// Keeps the reading form's buttons true to what is ticked.
const form = document.getElementById("reading");

function update() {
  const added = form.querySelector("[type=checkbox]:checked");
  const rejected = form.querySelector("[type=radio][value=false]:checked");
  const confirmed = form.querySelector("[type=radio][value=true]:checked");
  form.querySelector("[value=normal]")?.toggleAttribute("disabled", Boolean(added));
  const verdict = document.getElementById("verdict");
  if (!verdict) return;
  if (!added && !rejected) {
    verdict.textContent = "Agree";
  } else if (added || confirmed) {
    verdict.textContent = "Save with my changes";
  } else {
    verdict.textContent = "Save as no abnormality";
  }
}

if (form) {
  form.addEventListener("change", update);
  update();
}
