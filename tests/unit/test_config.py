import re

import pytest

from cxr_daemon.config.loading import check_references, load_config
from cxr_daemon.domain.identity import OrderContext
from cxr_daemon.errors import ConfigError
from tests.support.needs import ROOT

PLAIN = 'data_dir = "data"\n[listener]\nallowed_callers = ["PACS"]\n'
RIS = '[[destinations]]\nname = "ris"\nkind = "hl7"\nhost = "127.0.0.1"\nport = 2575\n'
MAIL = '[alerts.email]\nhost = "::1"\nsender = "cxr@example.org"\n'
ARCHIVE = '[archive]\nkind = "dicom"\nhost = "pacs"\nport = 104\nae_title = "PACS"\n'
FHIR = '[[destinations]]\nname = "f"\nkind = "fhir"\nurl = "http://127.0.0.1"\n'


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "config.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "config.toml")

    return write_and_load


def test_defaults_are_closed(load, tmp_path):
    config = load(PLAIN)
    assert (config.listener.host, config.web, config.data_dir) == ("127.0.0.1", None, tmp_path / "data")


@pytest.mark.parametrize("written", ["E", "e", "Emergency"])
def test_a_patient_class_may_be_a_letter_or_a_word(load, written):
    (ris,) = load(PLAIN + RIS + f"patient_classes = ['{written}', 'ZX']").destinations
    classes = ("E", "EMERGENCY", "ZX", "U", "", "O", "I")
    wanted = [each for each in classes if ris.wants("PACS", "flagged", OrderContext(patient_class=each))]
    assert wanted == ["E", "EMERGENCY", "ZX", "U", ""]


def test_a_file_from_notepad_is_the_same(load):
    assert load(PLAIN.replace("\n", "\r\n"), "utf-8-sig") == load(PLAIN)
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load(PLAIN, "utf-16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "prot = 1", "listener: unknown key 'prot'; the nearest here is 'port'"),
        (PLAIN + RIS + "verison = '2.4'", "destinations[1]: unknown key 'verison'; the nearest here is 'version'"),
        (PLAIN + "port = 70000", "listener.port: Input should be less than or equal to 65535"),
        (PLAIN + "port = true", "listener.port: give a number"),
        (PLAIN + "ae_title = 'MUCH_TOO_LONG_A_TITLE'", "is not an AE title"),
        (PLAIN.replace('["PACS"]', "[]"), "listener.allowed_callers"),
        (PLAIN.replace('["PACS"]', '"PACS"'), "write a list"),
        (PLAIN + "port =", "not valid TOML"),
        (PLAIN + RIS + "shadow = true", "'shadow' must stand at the top of the file"),
        (PLAIN + RIS.replace("127.0.0.1", "ris:2575"), "host: give only a name or an address"),
        (PLAIN + RIS + "patient_classes = ['E, I']", "'E, I' is not one patient class"),
        (PLAIN + MAIL + "recipients = ['a@example.org; b@example.org']", "is not one plain address"),
        (PLAIN + ARCHIVE + "move_port = 11112", "archive.move_port must be another port"),
        (PLAIN + RIS + RIS, "two destinations are named 'ris'"),
        (PLAIN + RIS + "callers = ['CT']", "'CT' is not in listener.allowed_callers"),
        (PLAIN + RIS.replace("hl7", "email"), "one of dicom, dicomweb, hl7, fhir"),
        (PLAIN + "port =\N{NO-BREAK SPACE}1", "there stands a NO-BREAK SPACE"),
        (PLAIN + "[web]\nhost = '0.0.0.0'", "needs 'tls'"),
        (PLAIN + FHIR + "token = 'hunter2'", 'write a secret as { file = "PATH" }'),
        (PLAIN + FHIR + "tls = {}", "'tls' needs an https URL"),
        (PLAIN + FHIR + "token = { env = 'CXR_TEST_UNSET' }", "$CXR_TEST_UNSET is empty or not set"),
        (PLAIN + "tls = { certificate = 'a.pem', key = 'b.pem' }", "cannot load the TLS files"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as error:
        check_references(load(text))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    "path", [ROOT / "cxr_daemon/config/example.toml", *sorted(ROOT.glob("config/*.toml"))], ids=lambda path: path.name
)
def test_the_examples_load_with_their_comments_switched_on(load, path):
    load_config(path)
    assert load(re.sub(r"(?m)^# (?=\[|\w+ = )", "", path.read_text()).replace('\nhost = "0.0.0.0"  ', "\n#")).listener
