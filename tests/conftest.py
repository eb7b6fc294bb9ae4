import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_home(tmp_path_factory):
    """No test may read the developer's settings or touch their data."""
    for name in [
        name for name in os.environ if name.startswith("INTERFRACTION_") and name != "INTERFRACTION_REFERENCE"
    ]:
        del os.environ[name]
    os.environ["INTERFRACTION_HOME"] = str(tmp_path_factory.mktemp("default-home"))


@pytest.fixture
def clinic(tmp_path):
    from tests.kit.clinic import Clinic  # the engine's tests also run where only torch and scipy are installed

    made = Clinic(tmp_path / "home")
    yield made
    made.database.engine.dispose()


@pytest.fixture
def node(clinic):
    from interfraction.dicom_node.scp import listen

    server = listen(clinic.home)
    yield clinic
    server.shutdown()


@pytest.fixture(scope="session")
def reference():
    from tests.kit.reference import unpacked

    return lambda name: unpacked(name) or pytest.skip("the reference data is absent; see docs/testing.md")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the processes finish together."""
    items.sort(key=lambda item: item.path.parent.name != "service")
