"""Structure names as clinics and auto-contouring programs write them."""

import pytest

from interfraction.errors import InputError
from interfraction.protocols import load_protocols, match_structures, organ_names
from interfraction.protocols.names import role_of

PROTOCOLS = list(load_protocols().values())
ORGANS = {
    "Bladder": "bladder_O|O_Bladder|Bladder1|Bladder (1)|Bladder_MBS|Bladder_DL|Bladder Full|BladderOAR|Pęcherz|膀胱",
    "Rectum": "Rectum1|Rectum_AI|Enddarm|RECTUM_O",
    "Femur_Head_L": "LtFemoralHead|FemHeadLt|FemoralHead (Left)_MBS|Femur_Head_L_DL|Tete femorale G|Hueftkopf_li",
    "Femur_Head_R": "RightFemoralHead|RTFEMORALHEAD|Femoral Head Rig|Cabeza femoral derecha|Testa femore dx",
    "Kidney_L": "LKidney|LtKidney|KidneyLeft|leftkidney|Rein G|Riñón izquierdo|Linke Niere|Rene sn|Rim E",
    "Kidney_R": "RKidney|kidneyrt|Rein D|Rechte Niere|Kidney_R1",
    "SpinalCord": "SPINAL CORD2|Moelle épinière|Rueckenmark",
    "Bowel_Small": "Duenndarm|SmallBowel_DL",
}
NO_ORGAN = (
    "Bladder_Wall|Gall Bladder|Rectum~|Kidney~_L|_Bladder|zBladder|Rectum+1|Rectum -|Rectum_opt|Bladder-CTV|Liver-GTV"
    "|SpinalCord_05|Cord 5|Cord+2mm|Kidneys|Kidney|Niere|Bowel_Bag|Spinal Canal|VocalCord_L|Prost_L|Bladder~2"
    "|Bladder #1"
)
ROLES = {
    "target": "CTV High Dose|GTV_dose_painting|HR-CTV|HRCTV|Prostate_CTV|Panc GTV|pCTV|1CTV|iGTV|ITV_4D|ctvn|CTV-Rectum"
    "|CTV+5mm|CTV_eval|Tumor Bed",
    "aid": "PTV|zRing|zBladder|zCTV|xRing|_Bladder|Rectum_opt|RectumOpt|optBladder|OPTRECTUM|NTRing|CTV_Ring|CTV-PTV"
    "|GTV_PRV|Table|iBEAM evo|Rail_L|95% iso|Dose 57[Gy]|NS_Control|NormalTissue|D2cm|Air override|Artefact|Body-PTV",
    "body": "BODY|Body1|BODY.|External ROI|patient outline|Körper|Contour externe|Body_CT",
    "other": "OptNrv_L|Opt Nerve L|Opt_Nerve_L|OpticChiasm|Opt Chiasm|Ring of Waldeyer|Rectum~|Lungs-GTV"
    "|Lung_L minus ITV|Skin|Zygoma|xiphoid|Vertebral body|Faringe",
}


def listed(table):
    return [(name, wanted) for wanted, names in table.items() for name in names.split("|")]


def test_an_organ_is_known_however_its_side_and_its_source_are_written():
    assert [(name, organ_names([name], PROTOCOLS)[name]) for name, _ in listed(ORGANS)] == listed(ORGANS)


def test_a_part_a_margin_or_a_neighbour_is_not_the_organ():
    assert [organ_names([name], PROTOCOLS)[name] for name in NO_ORGAN.split("|")] == NO_ORGAN.split("|")


@pytest.mark.parametrize("kind", ["", "ORGAN"])
def test_a_name_gives_the_role(kind):
    assert [(name, role_of(name, kind)) for name, _ in listed(ROLES)] == listed(ROLES)


@pytest.mark.parametrize(
    ("name", "kind", "role"),
    [
        ("CTV", "PTV", "target"),
        ("High dose", "CTV", "target"),
        ("Prostate-CTV", "CTV", "target"),
        ("Boost", "PTV", "aid"),
        ("zRing", "CTV", "aid"),
        ("CTV_opt", "CONTROL", "aid"),
    ],
)
def test_a_name_and_an_roi_type_that_differ(name, kind, role):
    assert role_of(name, kind) == role


def test_a_plain_name_wins_over_a_programs_copy_and_two_copies_are_put_to_a_person():
    _, matches = match_structures([("Bladder_DL", ""), ("Bladder", "")], PROTOCOLS)
    assert [(item.name, item.role) for item in matches] == [("Bladder_DL", "other"), ("Bladder", "organ")]
    with pytest.raises(InputError, match="2 candidates for Bladder"):
        match_structures([("Bladder_full", ""), ("Bladder_empty", "")], PROTOCOLS)
