// Asking the daemon again and again, in a way that does not count as the user's activity.
const INTERVAL_MS = 3000;
const TIMEOUT_MS = 10000;
const failing = new Set();

export function ask(address, headers = { "X-Refresh": "1" }) {
  return fetch(address, { headers, redirect: "manual", signal: AbortSignal.timeout(TIMEOUT_MS) });
}

export async function askForPage(address) {
  const response = await ask(address);
  if (!response.ok) throw new Error(`the daemon answered ${response.status}`);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Run a task at intervals, and as soon as the window gets the focus. While it fails, the page says so.
export function repeat(task) {
  let timer, isRunning = false, isDueAgain = false;

  async function run() {
    if (isRunning) {
      isDueAgain = true;
      return;
    }
    clearTimeout(timer);
    isRunning = true;
    try {
      await task();
      failing.delete(task);
    } catch {
      failing.add(task);
    }
    document.getElementById("stale")?.toggleAttribute("hidden", failing.size === 0);
    timer = setTimeout(run, isDueAgain ? 0 : INTERVAL_MS);
    isRunning = isDueAgain = false;
  }

  window.addEventListener("focus", run);
  timer = setTimeout(run, INTERVAL_MS);
  return run;
}
