"""A cycleGAN and a mask-scoring R-CNN behind it, from training to the dashboard."""

import json
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect

from interfraction.errors import InputError
from interfraction.formats.folders import Folder
from interfraction.pipeline.engines import engine_of
from interfraction.pipeline.standalone import contour_by_model, contour_folder
from interfraction.protocols import load_protocols
from tests.kit.clinic import Service
from tests.kit.cohort import CPU, contoured, fit_tiny
from tests.kit.objects import cbct_series, ct_series, rtstruct, write
from tests.kit.phantom import phantom_hu
from tests.kit.programs import assert_refused, dciodvfy_errors, interfraction, storescu

PROTOCOLS = list(load_protocols().values())


def cupped(points, radius=27):
    dip = 1 - 0.2 * np.exp(-(points[..., 0] ** 2 + points[..., 1] ** 2) / 80**2)
    return (phantom_hu(points, radius) + 1000) * 0.9 * dip - 1000


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for number, radius in enumerate((23, 28)):
        ct = ct_series(partial(phantom_hu, bladder_radius=radius), PatientID=f"P{number}")
        cbct = cbct_series(ct, anatomy=partial(cupped, radius=radius))
        write([*ct, *cbct], folder / f"pairs/{number}")
        write(contoured(cbct, radius), folder / f"contoured/{number}")
    train = ("train", "cyclegan", "--site", "pelvis", "--preset", "tiny", "--steps", 150, "--out", folder / "gan")
    assert_refused(
        interfraction(*train, "--data", folder / "contoured"), "no CBCT of the pelvis site with a planning CT"
    )
    assert "2 pairs" in interfraction(*train, "--data", folder / "pairs").stdout
    synthesiser = engine_of("deformable", [folder / "gan"], CPU).synthesiser
    fit_tiny(folder / "contoured", folder / "rcnn", 240, kind="msrcnn", synthesiser=synthesiser)
    return folder / "gan", folder / "rcnn"


def error_hu(folder, within_mm=1000):
    volume = Folder.read(folder).series().volume
    points = volume.grid.to_mm(np.moveaxis(np.indices(volume.grid.shape)[::-1], 0, -1))
    true_hu = phantom_hu(points, 26)
    return np.abs(volume.array - true_hu)[(true_hu > -400) & (abs(points[..., 0]) < within_mm)].mean()


def test_a_cyclegan_alone_makes_a_synthetic_ct_with_no_plan(models, tmp_path):
    scan = write(cbct_series(ct_series(), anatomy=partial(cupped, radius=26)), tmp_path / "scan")
    assert interfraction("contour", scan, "--model", models[0], "--out", tmp_path / "out").returncode == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["synthesis"]["method"].startswith("cyclegan-tiny-"), report["findings"]) == (True, [])
    assert error_hu(tmp_path / "out/sct") < error_hu(scan) / 3
    assert report["synthesis"]["edge_shift_mm"] < 0.5
    assert dciodvfy_errors(tmp_path / "out/sct/CT0001.dcm", "CTImage") == []
    assert dciodvfy_errors(tmp_path / "out/RS.dcm", "RTStructureSet") == []


def test_beyond_a_narrow_field_the_plan_fills_in_and_with_no_plan_that_is_a_finding(models, tmp_path):
    ct, engine = ct_series(), engine_of("deformable", models[:1], CPU)
    scan = write(cbct_series(ct, anatomy=partial(cupped, radius=26), shape=(60, 60)), tmp_path / "scan")
    alone = contour_by_model(scan, tmp_path / "alone", PROTOCOLS, engine)
    assert [finding["code"] for finding in alone["findings"]] == ["sct_truncated"]
    plan = write([*ct, rtstruct(ct)], tmp_path / "plan")
    report = contour_folder(scan, plan, tmp_path / "out", PROTOCOLS, CPU, engine=engine)
    assert Folder.read(tmp_path / "out/sct").series().volume.grid.shape[2] * 3 > 216
    assert max(error_hu(tmp_path / "out/sct"), report["synthesis"]["against_plan"]["mae_hu"]) < 50


def test_bundles_that_do_not_go_together_are_refused(models):
    gan, rcnn = models
    for bundles, words in (([rcnn], "give its cycleGAN"), ([gan, gan], "two cannot do one job")):
        with pytest.raises(InputError, match=words):
            engine_of("deformable", bundles, CPU)


def test_a_scan_goes_through_both_from_c_store_to_the_page(models, page, tmp_path):
    service, ct = Service(tmp_path / "home", f"engines.pelvis = {list(map(str, models))}"), ct_series()
    try:
        cbct = cbct_series(ct, anatomy=partial(cupped, radius=26))
        storescu(service.port, write([*ct, rtstruct(ct), *cbct], tmp_path / "sent"))
        scan = service.finished(cbct[0].SeriesInstanceUID)
        assert [part.split("-")[0] for part in scan["engine"].split("+")] == ["msrcnn", "cyclegan"]
        # The organs lie as they were planned.
        assert [organ["dice_to_plan"] > 0.7 for organ in scan["organs"].values()] == [True] * 3
        assert "did not find" not in json.dumps(scan["findings"])
        assert all(0 < organ["confidence"] < 1 for organ in scan["organs"].values())
        page.goto(service.link)
        page.locator("a.page").click()
        row = page.locator("table.rows tbody tr", has=page.get_by_role("cell", name="Bladder", exact=True))
        expect(row.locator("td").last).to_have_text(f"{scan['organs']['Bladder']['confidence']:.2f}")
        expect(page.get_by_text(scan["engine"]).first).to_be_visible()
        page.get_by_text("Compare with the synthetic CT").click()
        expect(page.get_by_text("From front to back")).to_be_visible()
    finally:
        service.stop()
