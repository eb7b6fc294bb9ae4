"""Goals are read as people type them, and what could mean two things is refused."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interfraction.errors import SettingsError
from interfraction.protocols import load_protocols
from interfraction.protocols.goals import Goal, Metric, parse_goal

PELVIS = load_protocols()["pelvis"]


@pytest.mark.parametrize(
    ("typed", "standard"),
    [
        ("V60Gy < 3%", "V60Gy < 3 %"),
        ("V60 <= 3%", "V60Gy <= 3 %"),
        ("V80 =< 15 %", "V80Gy <= 15 %"),
        ("Dmax <= 62 Gy", "Dmax <= 62 Gy"),
        ("Maximum dose<62GY", "Dmax < 62 Gy"),
        ("D_min > 54 Gy", "Dmin > 54 Gy"),
        ("Mean < 26Gy", "Dmean < 26 Gy"),
        ("D95 >= 57 Gy", "D95% >= 57 Gy"),
        ("D95% >= 95%", "D95% >= 95 %"),
        ("Dmax ≤ 107%", "Dmax <= 107 %"),
        ("V95% >= 98%", "V95% >= 98 %"),
        ("V40,8Gy <= 60%", "V40.8Gy <= 60 %"),
        ("D0,035cm³ <= 6000 cGy", "D0.035cc <= 60 Gy"),
        ("V4080cGy < 2,5 ml", "V40.8Gy < 2.5 cc"),
        ("V37Gy\N{NO-BREAK SPACE}< .5 cm3", "V37Gy < 0.5 cc"),
        ("D0.03cc[Gy] < 45", "D0.03cc < 45 Gy"),
        ("Mean (cGy) < 2600", "Dmean < 26 Gy"),
        ("V60Gy[%] < 3%", "V60Gy < 3 %"),
        ("D98 within 2,5%, 5%", "D98% within 2.5% 5%"),
        ("D1.500cc <= 33.125 Gy", "D1.5cc <= 33.125 Gy"),
    ],
)
@pytest.mark.parametrize("start", ["Rectum: ", "Rectum:", "Rectum : ", "Rectum\t"])
def test_a_typed_goal_is_read_as_its_standard_form(start, typed, standard):
    assert str(parse_goal(start + typed)) == f"Rectum: {standard}"


@pytest.mark.parametrize(
    ("stored", "goal"),
    [
        ("Target: D95% within 3% 5%", Goal(("Target",), Metric("%", 95, "Gy"), "within", (3, 5))),
        ("Stomach, Duo 2: D0.5cc <= 33 Gy", Goal(("Stomach", "Duo 2"), Metric("cc", 0.5, "Gy"), "<=", (33,))),
        ("Rectum: V95Gy <= 60 %", Goal(("Rectum",), Metric("V", 95, "%"), "<=", (60,))),
        ("CTV: max: V37Gy >= 700 cc", Goal(("CTV: max",), Metric("V", 37, "cc"), ">=", (700,))),
        ("D: Dmean >= 40 Gy", Goal(("D",), Metric("mean", 0, "Gy"), ">=", (40,))),
    ],
)
def test_a_stored_goal_keeps_its_meaning_and_its_text(stored, goal):
    assert (parse_goal(stored), str(goal)) == (goal, stored)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("Rectum: V4000 < 5", "V4000 needs the unit of its dose: V4000Gy, V4000cGy, or V4000% of the prescription"),
        ("Target: V95 >= 98%", "V95 needs the unit of its dose"),
        ("Rectum: V2cc < 5%", "V2 needs the unit of its dose"),
        ("Rectum: D2 < 50 Gy", "D2% or D2cc"),
        ("Liver: D700 < 15 Gy", "D700% or D700cc"),
        ("Rectum: V60Gy < 5", "5, needs the unit of a volume: % or cc"),
        ("Rectum: Dmax < 62", "62, needs the unit of a dose"),
        ("Rectum: Dmax < 2 cc", "needs the unit of a dose"),
        ("Rectum: Dmax < 6,000 cGy", "6,000 may be thousands or a decimal"),
        ("Rectum: V4.000cGy < 5%", "4.000 may be thousands or a decimal"),
        ("Rectum: Dmax < 6200 Gy", "write 6200 cGy"),
        ("Rectum: Dmax[cGy] < 62 Gy", "two units, Gy and cGy"),
        ("Rectum: V60Gy < 103%", "more than 100%"),
        ("Target: D95% within 5% 3%", "warning level comes before"),
        ("V60Gy < 3%", "names no structure"),
        ("D max < 62 Gy", "names no structure"),
        ("Rectum: V60Gy = 3%", "write one such as"),
        ("Rectum: V60Gy < 3%; V50Gy < 20 % or so", "write one such as"),
    ],
)
def test_an_ambiguous_goal_is_refused_with_its_cause(typed, cause):
    with pytest.raises(ValueError, match=cause):
        parse_goal(typed)


@st.composite
def goals(draw):
    kind, is_relative = draw(st.sampled_from(["mean", "max", "min", "%", "cc", "V"])), draw(st.booleans())
    number, names = st.floats(0, 100).map(abs), st.sampled_from(["Target", "Kidney_L", "CTV 60.0"])
    organs = tuple(draw(st.lists(names | st.sampled_from(["Max", "V60", "Blåsa", "A: D2"]), min_size=1, max_size=3)))
    at = draw(number) if kind in ("%", "cc", "V") else 0
    if kind != "V" and draw(st.booleans()):
        return Goal(organs, Metric(kind, at, "Gy"), "within", tuple(sorted((draw(number), round(draw(number), 3)))))
    unit = draw(st.sampled_from(["%", "cc"])) if kind == "V" else "%" if is_relative else "Gy"
    relation = draw(st.sampled_from(["<", "<=", ">", ">="]))
    return Goal(organs, Metric(kind, at, unit, is_relative), relation, (draw(number),))


@settings(derandomize=True, max_examples=400)
@given(goals())
def test_a_goal_is_read_back_from_its_own_text(goal):
    assert parse_goal(str(goal)) == goal


def test_an_alias_stands_for_its_organ_unless_a_structure_has_that_name():
    goal = parse_goal("Vescica, Bladder, retto: Dmax < 62 Gy")
    assert PELVIS.standardised(goal).organs == ("Bladder", "Rectum")
    assert PELVIS.standardised(goal, ["VESCICA"]).organs == ("Vescica", "Bladder", "Rectum")
    with pytest.raises(ValueError, match="'Bladder-PTV' is no organ"):
        PELVIS.standardised(parse_goal("Bladder-PTV: Dmax < 62 Gy"))


def test_a_protocol_file_takes_typed_goals_and_says_where_a_faulty_one_is(tmp_path):
    text = 'recognised_by = ["Heart"]\ngoals.30 = ["Cuore: Mean < 26Gy"]\norgans.Heart.aliases = ["Cuore"]'
    (tmp_path / "lung.toml").write_text(text)
    assert str(load_protocols(tmp_path)["lung"].goals_for(30)[-1]) == "Heart: Dmean < 26 Gy"
    for old, new, cause in (("26Gy", "26", "needs the unit"), ("Cuore:", "Lung:", "'Lung' is no organ")):
        (tmp_path / "lung.toml").write_text(text.replace(old, new))
        with pytest.raises(SettingsError, match=f"lung.toml: in goals.30, .*{cause}"):
            load_protocols(tmp_path)
