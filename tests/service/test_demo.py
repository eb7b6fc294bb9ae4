from tests.kit.clinic import Service
from tests.kit.programs import eventually
from tests.kit.rows import reviewed_organs


def test_the_demo_shows_a_shrinking_bladder_a_growing_stomach_and_reviewed_days(tmp_path):
    demo = Service(tmp_path, command="demo")
    try:
        assert any(line.startswith("All") for line in demo.process.stdout)
        scans = eventually(lambda: set(demo.states()) == {"done"} and demo.status())
    finally:
        demo.stop()
    for site, finding in (("pelvis", ("volume_loss", "Bladder")), ("pancreas", ("volume_gain", "Stomach"))):
        first, *_, last = ([(f["code"], f["organ"]) for f in s["findings"]] for s in scans if s["site"] == site)
        assert (finding in first, finding in last) == (False, True)
    dice = [row.dice for row in reviewed_organs(demo) if row.organ == "Bladder"]
    assert (len(dice), min(dice) > 0.9) == (5, True)
