"""A model bundle: a folder whose manifest and checksums have been verified."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from cxr_daemon.errors import ModelError
from cxr_daemon.inference.manifest import FORMAT, Manifest

DEFAULT_BUNDLE = Path(__file__).parent / "default_bundle"
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def load(cls, path: Path | str) -> Self:
        path = Path(path)
        try:
            manifest = _parse((path / MANIFEST).read_bytes())
            for name, expected in manifest.sha256.items():
                if sha256(path / name) != expected:
                    raise ValueError(f"{name} is damaged: its SHA-256 is not the one in {MANIFEST}")
        except OSError as error:
            raise ModelError(f"cannot use the model bundle {path}: {error.filename}: {error.strerror}") from error
        except ValueError as error:
            raise ModelError(f"cannot use the model bundle {path}: {error}") from error
        return cls(path, manifest)

    @cached_property
    def id(self) -> str:
        """`name/version`. The version is a digest of the manifest, so any change to weights or settings changes it."""
        settings = json.dumps(self.manifest.model_dump(exclude_unset=True), sort_keys=True)
        return f"{self.manifest.name}/{hashlib.sha256(settings.encode()).hexdigest()[:10]}"

    @property
    def threshold(self) -> float:
        return self.manifest.threshold

    @property
    def classes(self) -> tuple[str, ...]:
        return self.manifest.classes


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _parse(text: bytes) -> Manifest:
    try:
        fields = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{MANIFEST} is not JSON: {error}") from error
    found = fields.get("format") if isinstance(fields, dict) else None
    if not isinstance(found, int):
        raise ValueError(f"{MANIFEST} states no format number")
    if found > FORMAT:
        raise ValueError(f"it has format {found}, and this version reads up to {FORMAT}: upgrade cxr-daemon")
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc'])) or 'error'} in {MANIFEST}: {first['msg']}") from error
