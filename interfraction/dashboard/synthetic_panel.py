"""A CBCT slice beside its synthetic CT, with HU profiles."""

import numpy as np
import streamlit as st
from scipy import ndimage

from interfraction.dashboard.common import chart, database
from interfraction.dicom.files import read_file
from interfraction.dicom.series import read_series
from interfraction.dicom.slices import Slice
from interfraction.imaging.grid import AIR_HU, Array, Volume
from interfraction.pipeline.layout import SCT
from interfraction.reports.profiles import profile_figure


def show(geometry: Slice, hu: Array, folder: str) -> None:
    synthetic, steps_mm = _synthetic(folder), np.array([geometry.down_mm, geometry.across_mm])
    index = synthetic.grid.to_index(geometry.origin_mm + np.moveaxis(np.indices(hu.shape), 0, -1) @ steps_mm)
    made = ndimage.map_coordinates(synthetic.array, np.moveaxis(index.round(3), -1, 0)[::-1], order=1, cval=AIR_HU)
    chart(profile_figure({"CBCT": hu, "Synthetic CT": made}, np.linalg.norm(steps_mm, axis=1)), "profiles")


@st.cache_resource(max_entries=1, ttl=300, show_spinner=False)
def _synthetic(folder: str) -> Volume:
    return read_series(map(read_file, (database().home.results / folder / SCT).iterdir())).volume
