import shutil

import pytest
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, insert, text

from interfraction.db import Database
from interfraction.db.columns import Base
from interfraction.db.database import MIGRATIONS
from interfraction.db.file_store import deposit
from interfraction.errors import ServiceError
from tests.kit.objects import ct_series, encoded
from tests.kit.programs import assert_refused, interfraction
from tests.kit.rows import all_rows, treat


def test_the_migrations_build_the_tables_of_the_models(new_clinic):
    with new_clinic("home").database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_later_releases_database_is_left_alone(new_clinic):
    clinic = new_clinic("odd % ? # name")
    with clinic.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ServiceError, match="later release"):
        Database(clinic.home)


def test_a_database_of_the_first_schema_opens_whole_and_gains_its_doses_and_records(new_clinic):
    clinic = new_clinic("home")
    (scan,), rows = treat(clinic), all_rows(clinic)
    for stored in rows["objects"]:  # as that release catalogued them
        stored["details"].get("plan", {}).pop("beams", None)
        stored["details"].pop("dose", None)
        if stored["details"].pop("record", None):
            stored.update(kind="other", set_aside="Not a kind that we use: RT Beams Treatment Record Storage.")
    with clinic.database.write() as session:
        Base.metadata.drop_all(connection := session.connection())
        session.execute(text("DROP TABLE alembic_version"))
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0001")
        (first := MetaData()).reflect(connection)
        for table in (table for table in first.sorted_tables if rows.get(table.name)):
            session.execute(insert(table), [{c.name: row[c.name] for c in table.c} for row in rows[table.name]])
            if connection.dialect.name == "postgresql":
                session.execute(text(f"SELECT setval('{table.name}_id_seq', 10000)"))
    for name in ("deformation.npz", "dose-*.npz"):
        next(clinic.home.results.glob(f"*/{name}")).unlink()
    Database(clinic.home)
    for organ in scan["organs"].values():
        organ["confidence"] = None  # which that release did not store
    assert clinic.status()[0]["organs"] == scan["organs"]
    clinic.take()
    clinic.work()
    assert (clinic.status(), clinic.set_aside()) == ([scan | {"deliveries": []}], [])
    assert (scan["fraction"], scan["plan_dose"]["max_gy"]) == (3, pytest.approx(68))


def test_a_patient_is_deleted_whole_and_no_other_is_touched(new_clinic):
    clinic = new_clinic("home")

    def files():
        return {path for folder in (clinic.home.archive, clinic.home.results) for path in folder.rglob("*.*")}

    before = treat(clinic), all_rows(clinic), files()
    assert before[0][0]["state"] == "done"
    gone = treat(clinic, PatientID="GONE-42", PatientName="Erased^Person")[-1]
    shutil.copytree(gone["sct"].removesuffix("sct"), clinic.home.results / "left-by-a-killed-run")
    whole = encoded(ct_series(PatientID="GONE-42")[0])
    for content in (whole, whole[: whole.index(b"GONE-42") + 30]):
        deposit(clinic.home, content)
    assert_refused(interfraction("delete", "GONE-42", "--home", clinic.home.path), "Aborted")
    assert interfraction("delete", "GONE-42", "--yes", "--home", clinic.home.path).returncode == 0
    after = all_rows(clinic)
    trail = after["audit"][len(before[1]["audit"]) :]
    assert (clinic.status(), after, files()) == (
        before[0],
        before[1] | {"audit": before[1]["audit"] + trail},
        before[2],
    )
    assert [entry["action"] for entry in trail] == ["approved", "exported", "deleted patient"]
    assert not [path for path in clinic.home.path.rglob("*") if path.is_file() and b"GONE-42" in path.read_bytes()]
