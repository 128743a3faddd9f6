"""What a test needs from outside: it skips without it, except in CI, where it fails."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = os.environ.get("UV", "uv")

downloads = pytest.mark.skipif(not os.environ.get("CI"), reason="downloads packages; set CI=true to run it")


programs_allowed = True


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def shared(path):
    found = ROOT.parent / "shared" / "data" / path
    return found if found.exists() else missing(f"../shared/data/{path}")


def program(name):
    """pynetdicom installs scripts with DCMTK's names, so Python's own folders are left out of the search."""
    assert programs_allowed, "a unit test uses no outside program: mark this one with pytest.mark.integration"
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    folders = [*map(Path, os.environ["PATH"].split(os.pathsep)), Path("/usr/sbin"), *postgres]
    outside = [str(f) for f in folders if f != Path(sys.executable).parent and f.name != "shims"]
    return shutil.which(name, path=os.pathsep.join(outside)) or missing(f"the program {name}")


def run(name, *arguments, check=True, **options):
    done = subprocess.run(
        [program(name), *map(str, arguments)], capture_output=True, encoding="utf-8", errors="replace", **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
