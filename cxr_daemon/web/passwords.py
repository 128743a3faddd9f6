"""Local accounts' passwords, and throttled checking of them."""

import functools
import hashlib
import re
import threading
import unicodedata
from typing import Any

import argon2

from cxr_daemon.errors import CxrError
from cxr_daemon.store import accounts
from cxr_daemon.store.database import Database

LEAST_LENGTH = 12
WINDOW = 15 * 60
MAX_FOR_NAME_AND_ADDRESS, MAX_FOR_ONE_OF_THEM = 5, 25

_hasher = argon2.PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)  # OWASP's argon2id minimum
_one_at_a_time = threading.Lock()  # parallel guesses must not outrun the count


class Throttled(CxrError):
    pass


def user_name(typed: str) -> str:
    name = unicodedata.normalize("NFKC", typed).strip().casefold()
    return name if re.fullmatch(r"[\w.@-]{1,64}", name) else ""


def hash_password(password: str) -> str:
    if len(password) < LEAST_LENGTH:
        raise CxrError(f"a password needs at least {LEAST_LENGTH} characters")
    return _hasher.hash(unicodedata.normalize("NFKC", password))


def authenticate(database: Database, typed_name: str, password: str, address: str) -> Any | None:
    with _one_at_a_time:
        user = accounts.user(database, user_name(typed_name))
        # An unknown name may be a password typed into the wrong field, so the trail gets only a mark of it.
        name = user.name if user else f"unknown:{hashlib.sha256(user_name(typed_name).encode()).hexdigest()[:4]}"
        failures = [
            (row.user_name == name, row.address == address)
            for row in accounts.recent(database, "sign_in_failed", WINDOW)
        ]
        most = max(map(sum, zip(*failures, strict=True)), default=0)
        if sum(map(all, failures)) >= MAX_FOR_NAME_AND_ADDRESS or most >= MAX_FOR_ONE_OF_THEM:
            raise Throttled(f"Too many failed attempts. Try again in {WINDOW // 60} minutes.")
        try:
            _hasher.verify(user.password_hash if user else _decoy(), unicodedata.normalize("NFKC", password))
        except argon2.exceptions.VerificationError:
            user = None
        if user is None:
            accounts.record(database, name, address, "sign_in_failed")
        return user


@functools.cache
def _decoy() -> str:
    """An unknown name takes as long as a wrong password."""
    return _hasher.hash("no such user")
