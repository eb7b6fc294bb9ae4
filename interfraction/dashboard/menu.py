"""What Streamlit runs for each page view: the menu, and the page that is chosen in it."""

from urllib.parse import parse_qsl, urlsplit

import streamlit as st

from interfraction.dashboard import accounts, agreement, audit, fraction, models, patient, system, worklist
from interfraction.dashboard.actions import user
from interfraction.dashboard.store import asset
from interfraction.db.access_models import Access


def show() -> None:
    """Draw the menu, and the page that is chosen or linked to."""
    st.set_page_config("Interfraction", layout="wide")
    st.html(f"<style>{asset('pages.css')}</style>")
    pages = [
        st.Page(worklist.show, title="Worklist", default=True),
        st.Page(fraction.show, title="Fraction", url_path="fraction", visibility="hidden"),
        st.Page(patient.show, title="Patient", url_path="patient"),
        st.Page(agreement.show, title="QA", url_path="agreement"),
        st.Page(models.show, title="Models", url_path="models"),
        st.Page(system.show, title="System", url_path="system"),
        *[st.Page(audit.show, title="Audit", url_path="audit")] * user().may(Access.ADMIN),
        st.Page(accounts.show, title="Account", url_path="account"),
    ]
    page = st.navigation(pages, position="top")
    links = st.components.v2.component("links", js=asset("links.js"))(key="links", on_followed_change=lambda: None)
    led_to = st.session_state.pop("go to", None)
    if wanted := led_to or links.get("followed"):
        address = urlsplit(wanted)
        for target in (item for item in pages if f"/{item.url_path}" == address.path):
            _leave(target.url_path, keep_outcome=bool(led_to))
            st.switch_page(target, query_params=dict(parse_qsl(address.query)))
    if st.session_state.get("page") != page.url_path:
        _leave(page.url_path, keep_outcome=False)
    page.run()


def _leave(for_page: str, keep_outcome: bool) -> None:
    st.session_state["page"] = for_page
    for key in ("visit",) if keep_outcome else ("visit", "outcome"):
        st.session_state.pop(key, None)
