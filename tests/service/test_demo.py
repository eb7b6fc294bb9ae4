from tests.kit.clinic import Service
from tests.kit.programs import eventually
from tests.kit.rows import reviewed_organs


def test_the_demo_shows_a_shrinking_bladder_a_growing_stomach_a_replan_and_reviewed_days(tmp_path):
    demo = Service(tmp_path, command="demo")
    try:
        assert any(line.startswith("All") for line in demo.process.stdout)
        scans = eventually(lambda: set(demo.states()) == {"done"} and demo.status())
    finally:
        demo.stop()
    for patient, finding in (
        ("1", ("lasting", "Bladder")),
        ("2", ("volume_gain", "Stomach")),
        ("3", ("recalculate", None)),
        ("3", ("lasting", None)),
    ):
        first, *_, last = (
            [(f["code"], f["organ"]) for f in s["findings"]] for s in scans if s["patient_id"][-1] == patient
        )
        assert (finding in first, finding in last) == (False, True)
    assert {scan["dose"]["problem"] for scan in scans} == {None}
    dice = [row.dice for row in reviewed_organs(demo) if row.organ == "Bladder"]
    assert (len(dice), min(dice) > 0.9) == (6, True)
