import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

from interfraction.db import Database
from interfraction.db.erase import erase_patient
from interfraction.db.models import Base
from interfraction.errors import ServiceError
from tests.kit.objects import Case, ct_series, rtplan, rtstruct


def row_counts(clinic):
    with clinic.database.read() as session:
        return {
            name: session.scalar(select(func.count()).select_from(table))
            for name, table in Base.metadata.tables.items()
        }


def treat(clinic, **identity):
    case = Case(ct_series(**identity))
    clinic.take(*case.plan_objects, rtplan(case.rs), *case.cbct)
    clinic.take(rtstruct(case.cbct), reviewed_by="Physicist")
    return clinic.work()


def test_the_migrations_build_the_tables_of_the_models(new_clinic):
    with new_clinic("home").database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_later_releases_database_is_left_alone(new_clinic):
    clinic = new_clinic("odd % ? # name")
    with clinic.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ServiceError, match="later release"):
        Database(clinic.home)


def test_a_patient_is_deleted_whole_and_no_other_is_touched(new_clinic):
    clinic = new_clinic("home")

    def files():
        return {path for folder in (clinic.home.archive, clinic.home.results) for path in folder.rglob("*.*")}

    before = treat(clinic), row_counts(clinic), files()
    assert before[0][0]["state"] == "done"
    treat(clinic, PatientID="GONE-42", PatientName="Erased^Person")
    erase_patient(clinic.database, "GONE-42")
    assert (clinic.status(), row_counts(clinic), files()) == before
    assert not [path for path in clinic.home.path.rglob("*") if path.is_file() and b"GONE-42" in path.read_bytes()]
