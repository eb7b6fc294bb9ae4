"""Named accounts. None is ever deleted, so that a name in the audit trail stays one person's."""

import secrets
import unicodedata
from collections.abc import Sequence
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from interfraction.db import Session
from interfraction.db.access_models import Access, User
from interfraction.db.audit import AuditAction, record
from interfraction.db.database import Database
from interfraction.errors import InputError

SHORTEST_PASSWORD, LONGEST_PASSWORD = 10, 1000
FIRST_ACCOUNT = "setup"  # which a start's link signs in as
_HASHER = PasswordHasher()


def checked_name(by: str) -> str:
    """Return a person's name if DICOM can hold it as a reviewer's, or refuse."""
    if not (0 < len(by := by.strip()) <= 64 and by.isprintable() and "\\" not in by):
        raise InputError("A reviewer's name is 1 to 64 characters, with no backslash.")
    return by


def _normalised(words: str) -> str:
    """The same from every keyboard."""
    return unicodedata.normalize("NFKC", words)


def all_users(session: Session) -> Sequence[User]:
    """Return every account, in order of name."""
    return sorted(session.every(User), key=lambda user: user.name)


def user_named(session: Session, name: str) -> User | None:
    """Return the account of a name, whatever its case or the keyboard that typed it."""
    wanted = _normalised(name).strip().casefold()
    return next((user for user in all_users(session) if _normalised(user.name).casefold() == wanted), None)


def account_row(user: User) -> tuple[str, str, str]:
    """Return an account's name, its role and how it signs in."""
    ways = {"disabled": user.disabled, "by OIDC": user.by_oidc, "by password": user.password_hash}
    return user.name, user.role, next((words for words, is_so in ways.items() if is_so), "by link only")


def is_password(password_hash: str | None, password: str) -> bool:
    """Check a password. With no hash a decoy is checked, so that an unknown name takes as long as a known one."""
    try:
        return _HASHER.verify(password_hash or _decoy(), _normalised(password)) and password_hash is not None
    except VerificationError:
        return False


def add_user(database: Database, by: str, name: str, role: Access, password: str | None, by_oidc: bool = False) -> None:
    """Add an account. The first administrator who can sign in ends the set-up account's links."""
    password_hash = None if password is None else _hashed(password)
    with database.write() as session:
        if user_named(session, name := checked_name(name)):
            raise InputError(f"There is already an account {name!r}.")
        session.add(User(name=name, role=role, password_hash=password_hash, by_oidc=by_oidc))
        if role == Access.ADMIN and (password or by_oidc) and (first := user_named(session, FIRST_ACCOUNT)):
            first.void_links()
        record(session, by, AuditAction.ACCOUNT, detail=f"Added {name} as {role}")


def change_user(
    database: Database,
    by: str,
    name: str,
    role: Access | None = None,
    password: str | None = None,
    disabled: bool | None = None,
) -> None:
    """Change an account. A new password, or disabling, signs it out everywhere and voids its links."""
    password_hash = None if password is None else _hashed(password)
    with database.write() as session:
        if (user := user_named(session, name)) is None:
            raise InputError(f"There is no account {name!r}; `interfraction users list` lists them.")
        if password_hash and user.by_oidc:
            raise InputError(f"{user.name} signs in through the identity provider, and has no password here.")
        user.role, user.disabled = role or user.role, user.disabled if disabled is None else disabled
        if password_hash:
            user.password_hash, user.failures, user.locked_until = password_hash, 0, None
        if password_hash or disabled:
            user.sign_ins = []
        changes = [role, password_hash and "new password", {True: "disabled", False: "enabled", None: None}[disabled]]
        record(session, by, AuditAction.ACCOUNT, detail=f"{user.name}: {', '.join(filter(None, changes))}")


def _hashed(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise InputError(f"A password is {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters.")
    return _HASHER.hash(_normalised(password))


@cache
def _decoy() -> str:
    return _HASHER.hash(secrets.token_hex())
