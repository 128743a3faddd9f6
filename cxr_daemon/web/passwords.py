"""Local accounts' passwords, and throttled checking of them."""

import functools
import hashlib
import re
import threading
import unicodedata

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


def authenticate(database: Database, typed_name: str, password: str, address: str) -> accounts.User | None:
    """Return the account if the password is right. Raises Throttled after too many recent failures."""
    with _one_at_a_time:
        user = accounts.user(database, user_name(typed_name))
        if user:
            name, password_hash = user.name, user.password_hash
        else:
            # An unknown name may be a password typed into the wrong field, so the trail gets only a mark of it.
            mark = hashlib.sha256(user_name(typed_name).encode()).hexdigest()[:4]
            name, password_hash = f"unknown:{mark}", _decoy()
        if _is_locked_out(database, name, address):
            raise Throttled(f"Too many failed attempts. Try again in {WINDOW // 60} minutes.")
        try:
            _hasher.verify(password_hash, unicodedata.normalize("NFKC", password))
        except argon2.exceptions.VerificationError:
            user = None
        if user is None:
            accounts.record(database, name, address, "sign_in_failed")
        return user


def _is_locked_out(database: Database, name: str, address: str) -> bool:
    failures = accounts.failed_sign_ins(database, WINDOW)
    for_name = [failure for failure in failures if failure.user_name == name]
    from_address = [failure for failure in failures if failure.address == address]
    for_both = [failure for failure in for_name if failure.address == address]
    return len(for_both) >= MAX_FOR_NAME_AND_ADDRESS or max(len(for_name), len(from_address)) >= MAX_FOR_ONE_OF_THEM


@functools.cache
def _decoy() -> str:
    """Return a hash to check, so that an unknown name takes as long as a wrong password."""
    return _hasher.hash("no such user")
