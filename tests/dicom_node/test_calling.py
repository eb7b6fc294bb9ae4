import threading

from pydicom import uid

from interfraction.dicom_node import scu
from interfraction.settings import Home
from tests.kit.objects import ct_series
from tests.kit.orthanc import Orthanc


def test_no_answer_is_lost_to_a_loop_that_does_not_pause(tmp_path, monkeypatch):
    monkeypatch.setattr(scu, "ANSWER_WITHIN_SECONDS", 5)
    archive, slices, stop = Orthanc(tmp_path / "archive"), ct_series(), threading.Event()
    (tmp_path / "settings.toml").write_text(archive.settings("pacs", ""))
    home = Home(tmp_path)
    with archive:
        with scu.calling(home, home.settings.peers["pacs"], [uid.CTImageStorage]) as call:

            def poll():
                while not stop.is_set():
                    call._association.dimse.get_msg(block=False)

            threading.Thread(target=poll, daemon=True).start()
            try:
                for dataset in slices:
                    call.store(dataset)
            finally:
                stop.set()
        assert len(list(archive.objects())) == len(slices)
