// Keeps the worklist current without moving the keyboard's focus, and says so when it cannot.
const INTERVAL_MS = 3000;

async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(10000) });
  if (response.redirected) return location.reload();
  if (!response.ok) throw new Error(response.status);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement.id;
  for (const id of ["banners", "counts", "list"]) {
    const shown = document.getElementById(id), next = fresh.getElementById(id);
    if (shown.innerHTML !== next.innerHTML) shown.replaceChildren(...next.childNodes);
  }
  document.title = fresh.title;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function keepRefreshing() {
  document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  setTimeout(keepRefreshing, INTERVAL_MS);
}

setTimeout(keepRefreshing, INTERVAL_MS);
