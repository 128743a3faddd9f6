import contextlib
import os
import signal
import ssl
from types import SimpleNamespace

import hypothesis
import pytest
import trustme

from cxr_daemon.demo.receivers import Pacs, Ris
from cxr_daemon.store.opening import open_store
from tests.support import needs
from tests.support.bench import Bench, configuration
from tests.support.servers import Postgres
from tests.support.site import Site
from tests.support.web import chromium, served, tab_of

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_program_in_unit_tests(request, monkeypatch):
    monkeypatch.setattr(needs, "programs_allowed", not request.node.get_closest_marker("unit"))


@pytest.fixture(autouse=True)
def _usual_umask():
    """Opening a store makes the process's files private."""
    os.umask(0o022)


@pytest.fixture
def new_site(tmp_path):
    sites = []

    def make(**settings):
        sites.append(Site(tmp_path / f"site{len(sites)}", **settings))
        return sites[-1]

    yield make
    for site in sites:
        site.stop(signal.SIGKILL)
        assert not site.events("thread_died")


@pytest.fixture
def pacs():
    with contextlib.closing(Pacs()) as server:
        yield server


@pytest.fixture
def ris():
    with contextlib.closing(Ris()) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_settings(request):
    return {"database_url": request.getfixturevalue("postgres").new_database()} if request.param == "postgres" else {}


@pytest.fixture
def bench(tmp_path, database_settings):
    config = configuration(data_dir=str(tmp_path / "data"), **database_settings)
    with open_store(config) as (database, spool):
        yield Bench(config, database, spool)


@pytest.fixture
def certificates(tmp_path):
    """One authority, and one certificate from it that serves for 127.0.0.1 at either end."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    ca, certificate, key = (str(tmp_path / name) for name in ("ca.pem", "certificate.pem", "key.pem"))
    authority.cert_pem.write_to_path(ca)
    issued.cert_chain_pems[0].write_to_path(certificate)
    issued.private_key_pem.write_to_path(key)
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
    server.load_cert_chain(certificate, key)
    server.verify_mode = ssl.CERT_REQUIRED
    return SimpleNamespace(ca=ca, ours={"certificate": certificate, "key": key}, server=server)


@pytest.fixture
def web(tmp_path):
    with served(tmp_path) as found:
        yield found


@pytest.fixture(scope="module")
def browser():
    with chromium() as found:
        yield found


@pytest.fixture
def page(browser):
    with tab_of(browser) as tab:
        yield tab
