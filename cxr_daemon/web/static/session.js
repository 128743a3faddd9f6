// Takes the patient off the screen when the session ends: by the idle limit, or by a sign-out in any tab.
import { ask, repeat } from "./polling.js";

const { user, blind, secondsLeft } = document.body.dataset;
const tabs = new BroadcastChannel("session");
let endsAt = Date.now() + 1000 * secondsLeft;
let wasActive = false;

function leave(address) {
  document.body.replaceChildren();
  document.title = "cxr-daemon";
  sessionStorage.clear();
  location.replace(address);
}

function leaveToSignIn() {
  leave(`/sign-in?${new URLSearchParams({ then: location.pathname + location.search, why: "ended" })}`);
}

async function check() {
  // Zooming or ticking makes no request, so this one stands in for it.
  const asked = wasActive ? ask("/api/session", {}) : ask("/api/session");
  wasActive = false;
  const response = await asked.catch(() => null);
  if (response?.status === 401 || (!response?.ok && Date.now() > endsAt)) return leaveToSignIn();
  if (!response?.ok) throw new Error("the daemon does not answer");
  const session = await response.json();
  if (session.user_name !== user) return leave("/");
  if (String(session.is_blind) !== blind) return location.reload();
  endsAt = Date.now() + 1000 * session.seconds_left;
  for (const field of document.querySelectorAll("input[name=csrf]")) field.value = session.csrf;
}

const checkNow = repeat(check);
for (const kind of ["pointerdown", "keydown", "wheel"]) {
  document.addEventListener(kind, () => { wasActive = true; }, { passive: true });
}
window.addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});
tabs.onmessage = leaveToSignIn;
document.getElementById("sign-out").addEventListener("submit", () => {
  tabs.postMessage("signed out");
  sessionStorage.clear();
});
document.addEventListener("visibilitychange", checkNow);
