import gc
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
    from interfraction.clinic.intake.indexer import start_node

    server = start_node(clinic.home)
    yield clinic
    server.shutdown()


@pytest.fixture(scope="session")
def new_postgresql_database():
    from tests.kit.postgresql import postgresql

    with postgresql() as create:
        yield create


@pytest.fixture(params=["sqlite", "postgresql"])
def new_clinic(request, tmp_path):
    from tests.kit.clinic import Clinic

    def make(name):
        if request.param == "sqlite":
            return Clinic(tmp_path / name)
        return Clinic(tmp_path / name, f'database_url = "{request.getfixturevalue("new_postgresql_database")()}"')

    return make


@pytest.fixture(scope="session")
def reference():
    from tests.kit.reference import unpacked

    return lambda name: unpacked(name) or pytest.skip("the reference data is absent; see docs/testing.md")


@pytest.fixture
def no_deformation(monkeypatch):
    """In this process the default method stops at the rigid alignment, which is right for an unchanged phantom."""
    from interfraction.pipeline.engines.deformable import DeformableEngine

    monkeypatch.setattr(DeformableEngine, "register", lambda _, inputs: inputs.start)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One process runs each file, and one the tests of the shared service. The slowest go first, to end together."""

    def group(item):
        return "_service" if "service" in item.fixturenames else f"{item.path.parent.name}.{item.path.stem}"

    items.sort(key=lambda item: (item.path.parent.name != "service", group(item)))
    for item in items if config.pluginmanager.hasplugin("xdist") else ():
        item.add_marker(pytest.mark.xdist_group(group(item)))


def pytest_collection_finish():
    """The imported libraries are millions of objects, which every full garbage collection would walk again."""
    gc.freeze()
