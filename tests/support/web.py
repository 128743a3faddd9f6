"""The web server in this process, over a bench, and people who use it in Chromium or through the API."""

import contextlib
import functools
import threading
from dataclasses import replace

import httpx
from playwright.sync_api import expect, sync_playwright

from cxr_daemon.demo.receivers import free_port
from cxr_daemon.domain.findings import Finding, FindingName, Region, Side, Zone
from cxr_daemon.store import accounts
from cxr_daemon.store.opening import open_store
from cxr_daemon.web.passwords import hash_password
from cxr_daemon.web.server import WebServer
from cxr_daemon.web.site import COOKIE
from tests.support.bench import FLAGGED, NOT_FLAGGED, Bench, configuration, header
from tests.support.images import image, saved
from tests.support.needs import program

PASSWORD = "correct horse battery"
USERS = {"ada": "reader", "ben": "reader", "root": "admin"}
LOOKED_FOR = (FindingName.OPACITY, FindingName.EFFUSION, FindingName.CARDIOMEGALY)
REGIONS = {
    "opacity": Region((0.15, 0.2, 0.4, 0.45), (0.3, 0.3), Side.RIGHT, Zone.UPPER),
    "effusion": Region((0.62, 0.62, 0.9, 0.84), (0.8, 0.7), Side.LEFT, Zone.LOWER),
    "cardiomegaly": Region((0.36, 0.48, 0.74, 0.76), (0.5, 0.6)),
}

expect.set_options(timeout=30_000)


def showing(*names, score=0.9):
    """A made-up verdict that flags some findings, or that is not flagged if there are none."""
    findings = tuple(
        Finding(name, 0.8, 0.4, True, (REGIONS[name],)) if name in names else Finding(name, 0.1, 0.4, False)
        for name in LOOKED_FOR
    )
    if not names:
        return replace(NOT_FLAGGED, findings=findings)
    return replace(FLAGGED, label="other_abnormal", score=score, findings=findings)


@functools.cache
def password_hash():
    return hash_password(PASSWORD)


class Web(Bench):
    """A bench whose store is served."""

    def __init__(self, config, database, spool):
        super().__init__(config, database, spool)
        self.url = f"http://127.0.0.1:{config.web.port}"
        self.closing = contextlib.ExitStack()
        for name, role in USERS.items():
            accounts.save_user(database, name, role, password_hash())

    def study(self, verdict=FLAGGED, with_picture=False, **fields):
        """Store an image of a new study."""
        stored = self.result(header(**fields), verdict)
        if with_picture:
            self.add_picture(stored)
        return stored

    def add_picture(self, stored):
        saved(image(), self.spool.path(stored.file))

    def configure(self, **web):
        self.config = self.config.model_copy(update={"web": self.config.web.model_copy(update=web)})

    def client(self, **options):
        return self.closing.enter_context(httpx.Client(base_url=self.url, trust_env=False, timeout=60, **options))

    def api(self, name):
        """A program with a user's token."""
        token = accounts.open_session(self.database, name, USERS[name], 3600, idles_out=False)
        return self.client(headers={"Authorization": f"Bearer {token}"})

    def session(self, name):
        """A signed-in user without a browser."""
        http = self.client(cookies={COOKIE: accounts.open_session(self.database, name, USERS[name], 3600)})
        http.headers["X-CSRF-Token"] = http.get("/api/session").json()["csrf"]
        return http

    def open(self, page, name, address="/"):
        """Show a page to a user who is signed in already."""
        token = accounts.open_session(self.database, name, USERS[name], 12 * 3600)
        page.context.add_cookies([{"name": COOKIE, "value": token, "url": self.url}])
        return page.goto(self.url + address)


@contextlib.contextmanager
def served(folder, **settings):
    config = configuration(data_dir=str(folder), web={"port": free_port()}, **settings)
    with open_store(config) as (database, spool):
        web = Web(config, database, spool)
        server = WebServer(database, spool, lambda: web.config, lambda: None, lambda: True)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            with web.closing:
                yield web
        finally:
            server.stop()
            thread.join()
            server.close()


@contextlib.contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright, contextlib.closing(playwright.chromium.launch(executable_path=path)) as found:
        yield found


@contextlib.contextmanager
def tab_of(browser, **options):
    """A tab in a browser of its own. It fails on a script error, a dialogue, a refused style or another host."""
    faults = []
    with contextlib.closing(browser.new_context(**options)) as context:
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("dialog", faults.append)
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        yield context.new_page()
    assert not faults


def sign_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Enter")


def press(page, key):
    """Press a key that leads to another page."""
    with page.expect_navigation():
        page.keyboard.press(key)


def follow(link):
    """Click something that leads to another page, and wait until that page's scripts have run."""
    with link.page.expect_navigation():
        link.click()


def poll(page):
    """Have a page ask the daemon now, and not after its interval."""
    page.evaluate("window.dispatchEvent(new Event('focus'))")
