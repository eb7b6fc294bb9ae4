"""From an archive to a planning system with nobody moving a file, through the running services."""

from datetime import date

from tests.kit.clinic import Service
from tests.kit.objects import Case, cbct_series, ct_series
from tests.kit.orthanc import Orthanc
from tests.kit.programs import eventually, free_port


def test_a_scheduled_pull_and_an_export_that_outlives_a_restart(tmp_path):
    archive, planning, port = Orthanc(tmp_path / "archive"), Orthanc(tmp_path / "planning"), free_port()
    archive.know_node(port)
    settings = archive.settings("aria", 'pull = "* * * * *"') + planning.settings("eclipse", 'export = "contoured"')
    today = f"{date.today():%Y%m%d}"
    ct = ct_series(PatientID="SECRET-5", day=today, StudyDate=today)
    case = Case(ct, cbct=cbct_series(ct, day=today, StudyDate=today))
    with archive:
        archive.upload(*case.cbct)
        service = Service(tmp_path / "home", settings, port=port)
        try:
            service.take(*case.plan_objects)
            eventually(lambda: any(d["reason"] for scan in service.status() for d in scan["deliveries"]), 180)
            service.stop()
            with planning:
                service.start()
                eventually(lambda: service.status()[0]["deliveries"][0]["sent_at"], 120)
                assert {item.Modality for item in planning.objects()} == {"CT", "RTSTRUCT"}
        finally:
            service.stop()
    files = [path for folder in (service.home.run, service.home.logs) for path in folder.rglob("*") if path.is_file()]
    assert any(b"run-export" in path.read_bytes() for path in files)
    assert not [path for path in files if b"SECRET-" in path.read_bytes()]
