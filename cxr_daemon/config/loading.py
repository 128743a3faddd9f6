"""Reading the file, with errors that say where and what."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cxr_daemon.config.base import ClientTls, Secret, Section, ServerTls
from cxr_daemon.config.settings import Config
from cxr_daemon.errors import ConfigError

_ARCHIVE_KINDS = ("dicom", "dicomweb")
_KINDS = (*_ARCHIVE_KINDS, "hl7", "fhir")
_ABOVE_THE_SECTIONS = ("data_dir", "database_url", "database_password", "roles", "shadow", "log_level")
_PLAINER = {
    "missing": "this key is required",
    "union_tag_not_found": "'kind' is required: one of KINDS",
    "union_tag_invalid": "'kind' must be one of KINDS, in lower case",
    "list_type": "write a list, in square brackets (or [[double brackets]] for a destination)",
    "model_type": "write a section, such as [name] or { key = value }",
    "string_type": "write it in double quotes",
}


def load_config(path: Path) -> Config:
    try:
        text = path.read_text("utf-8-sig")
        return parse(tomllib.loads(text), str(path), path.absolute().parent)
    except OSError as error:
        raise ConfigError(f"cannot read the configuration {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}{_look_alike(text, error)}") from error


def parse(values: Mapping[str, object], origin: str = "the configuration", folder: Path = Path()) -> Config:
    try:
        return Config.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        raise ConfigError(f"{origin}: {'; '.join(map(_explain, error.errors()))}") from error


def check_references(config: Config) -> None:
    """Load every secret and certificate that the configuration names."""
    for section in sections(config):
        if isinstance(section, Secret):
            section.read()
        elif isinstance(section, ServerTls | ClientTls) and section.model_fields_set:
            section.context()


def sections(value: object) -> Iterator[Section]:
    if isinstance(value, Section):
        yield value
        value = [inner for _, inner in value]
    if isinstance(value, list):
        for inner in value:
            yield from sections(inner)


def _look_alike(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Name the character at a syntax error, if it is one of the look-alikes that word processors put in."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    if place is None:
        return ""
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2])
    char = line[column - 1 : column]
    if char.isascii():
        return ""
    return f"; there stands a {unicodedata.name(char, 'special character')}"


def _explain(error: ErrorDetails) -> str:
    where = ""
    for part in error["loc"]:
        if isinstance(part, int):
            where += f"[{part + 1}]"
        elif part not in _KINDS:
            where += f".{part}"
    where = where.lstrip(".")
    what = _PLAINER.get(error["type"], error["msg"].removeprefix("Value error, "))
    misplaced = re.match(r"unknown key '(\w+)'", what)
    if misplaced and misplaced[1] in _ABOVE_THE_SECTIONS:
        what = f"{misplaced[1]!r} must stand at the top of the file, above the first [section]"
    if error["type"].startswith("union_tag"):
        kinds = _ARCHIVE_KINDS if where == "archive" else _KINDS
        what = what.replace("KINDS", ", ".join(kinds))
    if not where:
        return what
    return f"{where}: {what}"
