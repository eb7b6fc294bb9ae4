import pytest

from interfraction.training import loop
from interfraction.training.bundles import read_bundle
from tests.kit.cohort import fit_tiny, write_patient


def test_an_interrupted_run_goes_on_to_the_very_same_weights(tmp_path, monkeypatch):
    write_patient(tmp_path / "data", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    seen = []

    def interrupt(doing, share):
        if doing.startswith("Training"):
            seen.append(share)
            if share == 2 / 4:
                raise InterruptedError

    options = {"steps": 4, "domains": ("cbct", "pseudo")}
    whole = fit_tiny(tmp_path / "data", tmp_path / "whole", **options)
    with pytest.raises(InterruptedError):
        fit_tiny(tmp_path / "data", tmp_path / "resumed", progress=interrupt, **options)
    resumed = fit_tiny(tmp_path / "data", tmp_path / "resumed", progress=interrupt, **options)
    assert (len(seen), resumed["data"]) == (4, whole["data"] | {"cbct": 1, "ct": 0, "pseudo": 1})
    assert read_bundle(tmp_path / "resumed").label == read_bundle(tmp_path / "whole").label
