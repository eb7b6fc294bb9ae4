"""A site's bundle and the two baselines, through `contour` and the daily flow."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from interfraction.errors import InputError, SettingsError
from interfraction.pipeline.engines import Engine, engine_of, site_engines
from interfraction.pipeline.standalone import contour_by_model, contour_folder
from interfraction.protocols import load_protocols
from tests.kit.clinic import Clinic
from tests.kit.cohort import CPU, fit_tiny, write_patient
from tests.kit.contouring import Written, volumes
from tests.kit.objects import FAR_AWAY, HEIGHTS, Case, cbct_series, ct_series, reg, rtstruct, write
from tests.kit.phantom import CENTROIDS_MM, VOLUMES_CC, organ_contours, phantom_hu
from tests.kit.programs import assert_refused, interfraction
from tests.kit.stand_ins import seeing_the_phantom, segmenter_bundle

PROTOCOLS = list(load_protocols().values())
TODAY, TODAY_CC = partial(phantom_hu, bladder_radius=23), VOLUMES_CC | {"Bladder": 4 / 3 * np.pi * 2.3**3}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return segmenter_bundle(tmp_path_factory.mktemp("untrained") / "model")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for number in range(2):
        write_patient(folder / "data", number)
    fit_tiny(folder / "data", folder / "model", steps=300)
    return folder / "model"


@pytest.fixture(params=["stand-in", pytest.param("trained", marks=pytest.mark.slow)])
def unet(request, bundle):
    """A bundle that finds the phantom's organs."""
    if request.param == "trained":
        yield request.getfixturevalue("trained")
    else:
        with seeing_the_phantom():
            yield bundle


def test_a_bundle_finds_its_organs_anywhere_in_a_scan_with_no_plan(unet, tmp_path):
    def aside(points):
        return TODAY(points - np.array((60, -45, 0)))

    scan = write(ct_series(aside, FAR_AWAY, "FFS", shape=(150, 170), spacing=(2.5, 2.5)), tmp_path / "scan")
    assert interfraction("contour", scan, "--model", unet, "--out", tmp_path / "out").returncode == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["RS.dcm", "report.json"]
    assert (report["engine"].startswith("unet-tiny-"), report["findings"]) == (True, [])
    assert volumes(report) == pytest.approx(TODAY_CC, rel=0.2)
    for organ, centroid in Written(tmp_path / "out", scan).centroids_mm.items():
        assert centroid + FAR_AWAY[:3, 3] - (60, -45, 0) == pytest.approx(CENTROIDS_MM[organ], abs=2.5)


def test_an_organ_that_the_scan_cuts_is_marked(unet, tmp_path):
    scan = write(ct_series(TODAY, heights=HEIGHTS[HEIGHTS < 20]), tmp_path / "scan")
    organs = contour_by_model(scan, tmp_path / "out", PROTOCOLS, engine_of("deformable", [unet], CPU))["organs"]
    assert (organs["Bladder"]["truncated"], organs["Prostate"]["truncated"]) == (True, False)


def test_a_bundle_is_a_sites_engine_in_the_daily_flow_and_the_registration_checks_it(unet, tmp_path):
    clinic, ct = Clinic(tmp_path / "home", f'engines.pelvis = "{unet}"'), ct_series()
    drawn = organ_contours(HEIGHTS)
    astray = [loop + np.array((22, 0, 0)) for loop in drawn["Rectum"]]
    clinic.take(
        *ct, rtstruct(ct, drawn | {"Rectum": astray, "GTV": drawn["Prostate"]}), *cbct_series(ct, anatomy=TODAY)
    )
    (scan,) = clinic.work()
    assert (scan["engine"].startswith("unet-tiny-"), len(list(Path(scan["sct"]).iterdir())) > 30) == (True, True)
    assert volumes(scan) == pytest.approx(TODAY_CC | {"GTV": VOLUMES_CC["Prostate"]}, rel=0.2)
    assert [item["organ"] for item in scan["findings"] if "disagree" in item["message"]] == ["Rectum"]
    assert scan["organs"]["Rectum"]["shift_from_plan_mm"] == pytest.approx(22, abs=3)


def test_a_bundle_for_another_site_is_refused(unet, tmp_path):
    ct, engine = ct_series(BodyPartExamined="ABDOMEN"), engine_of("deformable", [unet], CPU)
    plan = write([*ct, rtstruct(ct, {"Stomach": organ_contours(HEIGHTS)["Bladder"]})], tmp_path / "plan")
    scan, out = write(cbct_series(ct), tmp_path / "scan"), tmp_path / "out"
    assert_refused(interfraction("contour", scan, "--plan", plan, "--model", unet, "--out", out), "another site")
    with pytest.raises(InputError, match=r"another site.*Body Part Examined"):
        contour_by_model(plan, out, PROTOCOLS, engine)
    featureless = ct_series(lambda points: np.where(np.hypot(points[..., 0], points[..., 1]) < 100, -90, -1000))
    with pytest.raises(InputError, match="may be of another site"):
        contour_by_model(write(featureless, tmp_path / "other"), out, PROTOCOLS, engine)
    with pytest.raises(SettingsError, match=r"engines\.pancreas: The bundle is for another site"):
        site_engines(Clinic(tmp_path / "home", f'engines.pancreas = "{unet}"').home, CPU)
    assert not out.exists()
    assert volumes(contour_by_model(plan, out, PROTOCOLS, engine, trust_site=True))["Bladder"]


@pytest.mark.parametrize("weakness", [{"dice": 0.3}, {"simulated": True}])
def test_a_network_that_scored_poorly_or_saw_no_real_patient_says_so(bundle, tmp_path, weakness):
    engine = Engine(segmenter=replace(engine_of("deformable", [bundle], CPU).segmenter, **weakness))
    with seeing_the_phantom():
        report = contour_by_model(write(ct_series(), tmp_path / "scan"), tmp_path / "out", PROTOCOLS, engine)
    assert [(item["code"], item["severity"]) for item in report["findings"]] == [("weak_model", "action")]


def test_a_volume_far_from_those_that_the_network_learnt_from_is_doubted(tmp_path):
    trained_on_cc = {name: (volume_cc, volume_cc) for name, volume_cc in (VOLUMES_CC | {"Bladder": 30}).items()}
    engine = engine_of("deformable", [segmenter_bundle(tmp_path / "model", volumes_cc=trained_on_cc)], CPU)
    with seeing_the_phantom():
        report = contour_by_model(write(ct_series(), tmp_path / "scan"), tmp_path / "out", PROTOCOLS, engine)
    (finding,) = report["findings"]
    assert (finding["organ"], "learnt from 30 to 30 cc" in finding["message"]) == ("Bladder", True)


@pytest.mark.parametrize(("kind", "measure"), [("unet", "mean probability"), ("msrcnn", "predicted IoU")])
def test_a_network_that_is_unsure_of_every_organ_says_that_the_scan_is_unlike_its_training(tmp_path, kind, measure):
    engine = engine_of("deformable", [segmenter_bundle(tmp_path / "model", kind)], CPU)
    with seeing_the_phantom(sureness=0.6):
        report = contour_by_model(write(ct_series(), tmp_path / "scan"), tmp_path / "out", PROTOCOLS, engine)
    first, *doubts = report["findings"]
    assert (first["code"], "unlike those" in first["message"]) == ("weak_model", True)
    assert {item["organ"] for item in doubts if measure in item["message"]} == set(VOLUMES_CC)


def test_an_organ_that_the_network_misses_is_propagated_from_the_plan_with_a_finding(bundle, tmp_path):
    case, engine = Case(), engine_of("deformable", [bundle], CPU)
    scan, plan = write(case.scan_objects, tmp_path / "scan"), write(case.plan_objects, tmp_path / "plan")
    report = contour_folder(scan, plan, tmp_path / "out", PROTOCOLS, CPU, engine=engine)
    assert volumes(report) == pytest.approx(VOLUMES_CC, rel=0.05)
    assert {item["organ"] for item in report["findings"] if "did not find" in item["message"]} == set(VOLUMES_CC)


def edit_manifest(**changes):
    def edit(folder):
        manifest = json.loads((folder / "manifest.json").read_text())
        (folder / "manifest.json").write_text(json.dumps(manifest | changes))

    return edit


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (shutil.rmtree, "not a model bundle"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "manifest.json").write_text("[]"), "damaged"),
        (lambda folder: (folder / "locator.safetensors").unlink(), "locator.safetensors is missing"),
        (lambda folder: (folder / "unet.safetensors").write_bytes(b"\x80\x04pickle"), "missing or altered"),
        (edit_manifest(organs=["Bladder"]), "do not fit"),
        (edit_manifest(networks={}), "do not fit"),
        (edit_manifest(format=99), "later release"),
    ],
)
def test_a_broken_bundle_is_refused(bundle, tmp_path, spoil, words):
    spoil(shutil.copytree(bundle, tmp_path / "copy"))
    with pytest.raises(InputError, match=words):
        engine_of("deformable", [tmp_path / "copy"], CPU)


@pytest.mark.parametrize("method", ["rigid", "morphons"])
def test_a_baseline_corrects_a_poor_match_whatever_the_contrast(method, tmp_path):
    def other_contrast(points):
        return np.interp(TODAY(points), (-1000, -90, 50, 600), (-1000, -250, 20, 250))

    ct, off = ct_series(), FAR_AWAY + np.outer((4, -3, 5, 0), (0, 0, 0, 1))
    case = Case(ct, cbct=cbct_series(ct, False, anatomy=other_contrast, to_phantom=FAR_AWAY))
    scan, plan = (
        write([*case.cbct, reg(ct, case.cbct, off)], tmp_path / "scan"),
        write(case.plan_objects, tmp_path / "plan"),
    )
    report = contour_folder(scan, plan, tmp_path / "out", PROTOCOLS, CPU, engine=Engine(method))
    assert (report["engine"], "registration_failed" in json.dumps(report)) == (method, False)
    assert volumes(report) == pytest.approx(VOLUMES_CC if method == "rigid" else TODAY_CC, rel=0.1)
    for organ, centroid in Written(tmp_path / "out", scan).centroids_mm.items():
        assert centroid + FAR_AWAY[:3, 3] == pytest.approx(CENTROIDS_MM[organ], abs=1.2)
