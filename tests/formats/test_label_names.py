"""The names of a label map's values are read from JSON."""

import pytest

from interfraction.errors import InputError
from interfraction.formats.nifti import label_names


@pytest.mark.parametrize("text", ['{"labels": {"Blåsa": 1}}', '{"1": "Blåsa"}', '{"Blåsa": "1"}', '{"Blåsa": 1.0}'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_are_read_either_way_round(tmp_path, text, encoding):
    (path := tmp_path / "dataset.json").write_text(text, encoding)
    assert label_names(path) == {1: "Blåsa"}


@pytest.mark.parametrize(
    ("labels", "complaint"),
    [
        *[
            (f'{{"Bladder": {value}}}', f"'Bladder' the label {value}, which is not a whole number")
            for value in ("Infinity", "NaN", "1.5", "true", "null", "-1", "65536")
        ],
        ('{"Prostate": [2, 3]}', r"'Prostate' the label \[2, 3\], which is a region"),
        ('{"Bladder": 1, "Rectum": 1}', "'Rectum' the label 1, which 'Bladder' has too"),
        ('{"1": null}', "name must be text"),
        ('{\n"Bladder": 1,}', "not valid JSON: .*line 2"),
        ('["Bladder"]', "no table of labels"),
        ('{"Blåsa": 1}', "not UTF-8 text; save it as UTF-8"),
    ],
)
def test_faulty_labels_are_refused_with_their_cause(tmp_path, labels, complaint):
    (path := tmp_path / "dataset.json").write_text(f'{{"labels": {labels}}}', "cp1252")
    with pytest.raises(InputError, match=complaint):
        label_names(path)
