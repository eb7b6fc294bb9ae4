"""Each process's memory over many fractions."""

import copy
from collections import defaultdict

import numpy as np
from pydicom.uid import generate_uid

from interfraction.formats.dicom.files import find_files, read_file
from tests.kit.clinic import Service
from tests.kit.objects import Case, cbct_series, rtdose, rtplan, under_new_uids, write


def memory_over(service, day, fractions, every=20):
    """Yields the count so far and each part's resident GB. Each patient is a copy with pixels of their own."""
    planned, scanned = (list(map(read_file, find_files([folder]))) for folder in (day.parent / "plan", day / "cbct"))
    for item in planned:
        if item.Modality == "CT":
            item.AcquisitionDate = f"{np.datetime64('today') - every - 1}".replace("-", "")
    slices = [item for item in scanned if item.Modality == "CT"]
    for count in range(fractions):
        patient_id = f"SIM-ENDURANCE-{count // every}"
        if count % every == 0:
            service.receive(_another(planned, patient_id))
        today = under_new_uids(slices, PatientID=patient_id)
        for image in today:
            image.AcquisitionDate = f"{np.datetime64('today') - every + 1 + count % every}".replace("-", "")
            image.PixelData = bytes([count % 251]) + image.PixelData[1:]
        service.receive(today)
        service.finished(today[0].SeriesInstanceUID)
        if (count + 1) % every == 0:
            yield count + 1, {name: round(part.memory_info().rss / 1e9, 2) for name, part in service.parts().items()}


def _another(objects, patient_id):
    """Copies in which each UID that is not the standard's own is new."""
    copies, new = copy.deepcopy(objects), defaultdict(generate_uid)
    for dataset in copies:
        dataset.PatientID = patient_id
        for element in dataset.iterall():
            if element.VR == "UI" and element.value.is_private:
                element.value = new[element.value]
    return copies


def phantom(folder, case=None):
    """A course of 80 x 80 x 40 voxels, with a dose."""
    case = case or Case()
    write([*case.plan_objects, plan := rtplan(case.rs), rtdose(case.ct, plan, size=2.5)], folder / "plan")
    return write(cbct_series(case.ct, shared_frame=False), folder / "day/cbct").parent


def trial(folder):
    with Service(folder / "home", "node.quiet_seconds = 1") as service:
        ((count, sizes),) = memory_over(service, phantom(folder / "course"), fractions=1, every=1)
    assert (count, sizes["worker"] > 0) == (1, True)
