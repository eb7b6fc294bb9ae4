import pytest

from tests.kit.clinic import Clinic
from tests.kit.postgresql import postgresql


@pytest.fixture(scope="session")
def new_postgresql_database():
    with postgresql() as create:
        yield create


@pytest.fixture(params=["sqlite", "postgresql"])
def new_clinic(request, tmp_path):
    def make(name):
        if request.param == "sqlite":
            return Clinic(tmp_path / name)
        return Clinic(tmp_path / name, f'database_url = "{request.getfixturevalue("new_postgresql_database")()}"')

    return make
