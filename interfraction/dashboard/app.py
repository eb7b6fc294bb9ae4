"""The script that Streamlit runs for each page view."""

import streamlit as st

from interfraction.dashboard import agreement, patient, today
from interfraction.dashboard.common import STYLE

st.set_page_config("Interfraction", layout="wide")
st.html(STYLE)
pages = [
    st.Page(today.show, title="Today", default=True),
    st.Page(patient.show, title="Patient", url_path="patient"),
    st.Page(agreement.show, title="Agreement", url_path="agreement"),
]
st.navigation(pages, position="top").run()
