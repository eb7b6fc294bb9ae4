from datetime import datetime
from io import BytesIO

import pytest
from matplotlib.image import imread

from interfraction.protocols import load_protocols
from interfraction.qa.trends import Day, OrganDay
from interfraction.reports.pictures import printed
from interfraction.reports.trends import Measure, panels, trend_figure


@pytest.mark.parametrize("measure", Measure)
def test_no_label_of_a_printed_trend_is_cut_by_the_edge(measure):
    organs = {name: OrganDay("organ", 1186, 1200, False, 12.5, 0.875) for name in ("Liver", "Stomach", "Kidney_L")}
    days = [Day(k, k, k, datetime(2026, 3, 9 + k), 1, "plan-only", None, organs) for k in (1, 2)]
    picture = imread(BytesIO(printed([trend_figure(panels(days, load_protocols()["pancreas"], measure), measure)], 2)))
    assert (picture[:, :2].min(), picture[:, 2:80].min()) == (1, 0)
