import pytest


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    from tests.kit.cohort import fit_tiny, write_patient

    folder = tmp_path_factory.mktemp("bundle")
    for number in range(2):
        write_patient(folder / "data", number)
    fit_tiny(folder / "data", folder / "model", steps=220)
    return folder / "model"
