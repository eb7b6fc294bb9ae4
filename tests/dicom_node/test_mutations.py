import random
from io import BytesIO

import numpy as np
import pytest

from tests.kit.objects import HEIGHTS, Case, cbct_series, ct_series, reg, rtplan, rtstruct


def mutated(dataset, chance):
    dataset.save_as(buffer := BytesIO(), enforce_file_format=True)
    content = bytearray(buffer.getvalue())
    if chance.random() < 0.3:
        return bytes(content[: chance.randrange(132, len(content))])
    for _ in range(chance.randint(1, 4)):
        content[chance.randrange(132, len(content))] = chance.choice([0, 255, 92, 45, 57, chance.randrange(256)])
    return bytes(content)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_objects_are_kept_and_stop_no_other_patient(clinic, seed):
    chance, small = random.Random(seed), {"shape": (4, 4), "heights": HEIGHTS[15:25]}
    ct = ct_series(PatientID="DAMAGED", **small)
    rs, cbct = rtstruct(ct), cbct_series(ct, shared_frame=False, **small)
    originals = [ct[0], cbct[0], rs, rtplan(rs), reg(ct, cbct, np.eye(4))]
    damaged = {mutated(chance.choice(originals), chance) for _ in range(100)}
    clinic.take(*ct[1:], *cbct[1:], *damaged)
    assert damaged <= {path.read_bytes() for path in clinic.home.archive.rglob("*.dcm")}
    case = Case()
    clinic.take(*case.plan_objects, *case.cbct)
    assert [scan["state"] for scan in clinic.work() if scan["patient_id"] == "PHANTOM-1"] == ["done"]
