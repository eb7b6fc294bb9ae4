import numpy as np
import pytest

from interfraction.errors import InputError
from interfraction.learning.dicom_cohort import dicom_pairs, dicom_sources
from interfraction.settings import Node
from interfraction.studies.crossval import cross_validate
from interfraction.studies.design import Fold
from tests.kit.cohort import PELVIS
from tests.kit.objects import cbct_series, ct_series, reference, reg, rtplan, rtstruct, write


def replanned(folder, link):
    """Two plans, and a CBCT after both in a frame of its own, which `link` may tie to the older."""
    old, new = ct_series(day="20260301"), ct_series(day="20260305")
    sets = rtstruct(old), rtstruct(new)
    rtplans = list(map(rtplan, sets))
    named = {"ReferencedInstanceSequence": [reference(rtplans[0])]} if link == "rtplan" else {}
    cbct = cbct_series(old, False, **named)
    write([*old, *new, *sets, *rtplans, *[reg(old, cbct, np.eye(4))] * (link == "reg")], folder / "plans")
    write([*cbct, rtstruct(cbct)], folder / "scan")
    return old[0].SeriesInstanceUID


@pytest.mark.parametrize("link", ["rtplan", "reg"])
def test_a_cohorts_scan_takes_the_plan_that_it_is_linked_to_and_not_the_latest(tmp_path, link):
    old = replanned(tmp_path, link)
    (pair,), scan = dicom_pairs(tmp_path, PELVIS, [], Node()), dicom_sources(tmp_path, PELVIS, Node())[-1]
    assert (pair.load().ct.header.series_uid, scan.with_plan().ct.header.series_uid) == (old, old)


def test_a_scan_that_two_plans_fit_is_refused_by_name_wherever_its_plan_is_needed(tmp_path):
    replanned(tmp_path, None)
    scan, words = dicom_sources(tmp_path, PELVIS, Node())[-1], r"scan.+: 2 plans fit this scan\. Add its REG"
    assert (scan.is_cbct, scan.with_plan) == (True, None)
    with pytest.raises(InputError, match=words):
        dicom_pairs(tmp_path, PELVIS, [], Node())
    with pytest.raises(InputError, match=words + ".*--no-baselines"):
        cross_validate([Fold([scan], [], [])], [], baselines=True, run=None, work=tmp_path)
