"""Who is at a page, what they may do, and the record of what they saw."""

import time
from collections.abc import Callable
from typing import Any

import streamlit as st

from interfraction.clinic.sign_ins import signed_in
from interfraction.dashboard.common import notice
from interfraction.dashboard.store import cookie_name, database
from interfraction.db import audit
from interfraction.db.access_models import Access, SignIn, User
from interfraction.db.models import Patient, Scan
from interfraction.errors import InterfractionError, with_remedy

OUTCOME_SECONDS = 10  # for which it outlasts a redrawing of the page


def sign_in() -> SignIn:
    """Read afresh each time, so that a change of role or a sign-out counts at once."""
    found = signed_in(database(), st.context.cookies.get(cookie_name()))
    if found is None:
        st.stop()
    return found


def user() -> User:
    """Return the account that is signed in."""
    return sign_in().user


def act(needed: Access, action: Callable[[str], str | None]) -> None:
    """Run a change as a widget's callback, if the person may. The action is told who acts, and says what it did."""
    actor = user()
    try:
        outcome = ("good", action(actor.name)) if actor.may(needed) else ("bad", f"That needs the {needed} role.")
    except InterfractionError as error:
        outcome = "bad", with_remedy(error.reason, error.remedy, on_page=True)
    st.session_state["outcome"] = *outcome, time.monotonic() + OUTCOME_SECONDS


def button(label: str, needed: Access, action: Callable[[str], str | None], **options: Any) -> None:
    """Draw a button that runs an action."""
    st.button(label, on_click=act, args=(needed, action), **options)


def show_outcome() -> None:
    """Show how the last action went. It always takes a place, so that what follows is not drawn anew."""
    style, words, until = st.session_state.get("outcome", (None, None, 0))
    with st.empty():
        if words and time.monotonic() < until:
            notice(f"{'✓' if style == 'good' else '■'} {words}", style)


def visit(what: str, about: Scan | Patient | None = None) -> dict[str, Any]:
    """Record that a page was opened, and return what the page may keep until the person leaves it."""
    key = what, about and about.id
    if st.session_state.get("visit", {}).get("key") != key:
        _record(user().name, audit.AuditAction.VIEWED, about, what)
        st.session_state["visit"] = {"key": key}
    return st.session_state["visit"]


def download(label: str, file: str, content: Callable[[], bytes | str], about: Scan | Patient | None = None) -> None:
    """Draw a download button. The content is made only on a click, and no file's name says whose it is."""
    name = user().name

    def make() -> bytes | str:
        _record(name, audit.AuditAction.DOWNLOADED, about, file)
        return content()

    st.download_button(label, make, file, key=file, on_click="ignore")


def _record(name: str, action: audit.AuditAction, about: Scan | Patient | None, detail: str) -> None:
    with database().write() as session:
        found: Any = about and session.get(type(about), about.id)
        audit.record(session, name, action, found, detail)
