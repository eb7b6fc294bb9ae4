import numpy as np
import pytest
import torch

from interfraction.protocols import load_protocols
from interfraction.simulation.days import another_day, generate_patient


def patient(site, seed):
    return generate_patient(site, np.random.default_rng(seed), torch.device("cpu"), 4)


@pytest.mark.parametrize("site", ["pelvis", "pancreas"])
def test_a_patient_has_every_organ_and_follows_from_the_seed(site):
    first = patient(site, 1)
    for organ in load_protocols()[site].organs.keys() - {"Stomach_Duo"}:
        assert first.structures[organ].sum() * first.grid.voxel_cc > 15
    assert torch.equal(first.hu, patient(site, 1).hu)
    assert not torch.equal(first.hu, patient(site, 2).hu)


def test_an_organ_fills_while_bone_stays_put():
    planned = patient("pelvis", 1)
    today = another_day(planned, {"Bladder": 1.6}, np.random.default_rng(0))
    assert today.structures["Bladder"].sum() / planned.structures["Bladder"].sum() == pytest.approx(1.6, rel=0.15)
    assert (today.structures["Femur_Head_L"] - planned.structures["Femur_Head_L"]).abs().max() < 0.1
