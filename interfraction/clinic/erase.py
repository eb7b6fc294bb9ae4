"""Deleting a patient whole."""

import shutil
from pathlib import Path

from filelock import FileLock
from sqlalchemy import delete, select

from interfraction.clinic.patient_models import sweep
from interfraction.db.audit import AuditAction, record
from interfraction.db.database import Database
from interfraction.db.models import Patient, Result, Scan, Series, StoredObject
from interfraction.db.views import find_patient
from interfraction.errors import InputError
from interfraction.formats.dicom.files import parse, parsing
from interfraction.formats.dicom.header import text
from interfraction.formats.layout import RTSTRUCT


def erase_patient(database: Database, dicom_id: str, by: str) -> int:
    """Remove a patient's rows, archived objects, results and personal models, and return the number of objects."""
    home = database.home
    with FileLock(home.run / "erase.lock"), database.write() as session:
        patient_id = (patient := find_patient(session, dicom_id)).id
        record(session, by, AuditAction.DELETED, patient)
        session.flush()
        unowned = session.scalars(select(StoredObject.digest).filter_by(patient_id=None))
        strays = [digest for digest in unowned if _is_of(home.object_path(digest), dicom_id)]
        digests = [*session.scalars(select(StoredObject.digest).filter_by(patient_id=patient_id)), *strays]
        results = select(Result.folder).join(Scan).join(Series).filter_by(patient_id=patient_id)
        # A run that was killed may have left a folder that no row names.
        unnamed = set(home.results.iterdir()) - {home.results / name for name in session.scalars(select(Result.folder))}
        folders = [home.results / name for name in session.scalars(results)]
        folders += [folder for folder in unnamed if _is_of(folder / RTSTRUCT, dicom_id)]
        # Files first: if this is interrupted, the rows still say what is left to delete.
        for digest in digests:
            home.object_path(digest).unlink(missing_ok=True)
        for folder in filter(Path.exists, folders):
            shutil.rmtree(folder)
        session.execute(delete(StoredObject).where(StoredObject.digest.in_(strays)))
        session.execute(delete(Patient).filter_by(id=patient_id))
    sweep(database)
    # Retraining keeps copies of scans, and makes those that it still needs again.
    for cases in home.training.glob("site/*/cases"):
        shutil.rmtree(cases, ignore_errors=True)
    database.forget_deleted()
    return len(digests)


def _is_of(path: Path, dicom_id: str) -> bool:
    try:
        with parsing("The object"):
            return bool(dicom_id) and text(parse(path.read_bytes()), "PatientID") == dicom_id
    except InputError:
        return False
