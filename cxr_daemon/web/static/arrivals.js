// Announces each urgent study that arrives out of sight, until it is read or the user dismisses the announcement.
import { askForPage, repeat } from "./polling.js";

const MOST_SHOWN = 3;
const box = document.getElementById("arrivals");
const listQuery = box.dataset.openStudy ? new URLSearchParams(location.search).get("list") : location.search.slice(1);

// The mark is the latest result that the user knows of. It lasts from page to page within a tab.
if (!(Number(sessionStorage.arrivedAfter) <= Number(box.dataset.after))) sessionStorage.arrivedAfter = box.dataset.after;

function isInSight(studyId) {
  const row = document.getElementById(`study-${studyId}`)?.getBoundingClientRect();
  return Boolean(row && row.top >= 0 && row.bottom <= innerHeight);
}

async function look() {
  const fresh = (await askForPage(`/arrivals?after=${sessionStorage.arrivedAfter}`)).body;
  const arrivals = [...fresh.querySelectorAll("[data-study]")];
  const unseen = arrivals.filter(({ dataset }) => dataset.study !== box.dataset.openStudy && !isInSight(dataset.study));
  if (unseen.length === 0) sessionStorage.arrivedAfter = fresh.querySelector("[data-latest]").dataset.latest;
  for (const arrival of arrivals) {
    if (listQuery) arrival.querySelector("a").href = `/studies/${arrival.dataset.study}?${new URLSearchParams({ list: listQuery })}`;
    if (!unseen.slice(0, MOST_SHOWN).includes(arrival)) arrival.remove();
  }
  if (unseen.length > MOST_SHOWN) fresh.querySelector("[data-more]").textContent = "and more";
  if (box.innerHTML !== fresh.innerHTML) box.replaceChildren(...fresh.childNodes);
  box.hidden = unseen.length === 0;
}

box.addEventListener("click", (event) => {
  if (!event.target.matches(".close")) return;
  sessionStorage.arrivedAfter = box.querySelector("[data-latest]").dataset.latest;
  box.hidden = true;
});

const lookNow = repeat(look);
if (sessionStorage.arrivedAfter !== box.dataset.after) lookNow();
