"""Deleting a patient whole."""

import shutil
from pathlib import Path

from filelock import FileLock

from interfraction.clinic.lookup import find_patient
from interfraction.clinic.patient_models import sweep_models
from interfraction.db import views
from interfraction.db.audit import AuditAction, record
from interfraction.db.database import Database
from interfraction.db.models import Patient, Result, StoredObject
from interfraction.errors import InputError
from interfraction.formats.dicom.files import parse, parsing
from interfraction.formats.dicom.header import text
from interfraction.formats.layout import RTSTRUCT


def erase_patient(database: Database, dicom_id: str, by: str) -> int:
    """Remove a patient's rows, archived objects, results and personal models, and return the number of objects."""
    home = database.home
    with FileLock(home.run / "erase.lock"), database.write() as session:
        record(session, by, AuditAction.DELETED, patient := find_patient(session, dicom_id))
        session.flush()
        dicom_id = patient.dicom_id if len(session.every(Patient, dicom_id=patient.dicom_id)) == 1 else ""
        unowned = session.every(StoredObject, patient_id=None)
        strays = [stored for stored in unowned if _is_of(home.object_path(stored.digest), dicom_id)]
        digests = [*views.values_of(session, StoredObject.digest, patient_id=patient.id), *(s.digest for s in strays)]
        folders = [
            home.results / result.folder for scan in views.all_scans(session, patient) for result in scan.results
        ]
        # A run that was killed may have left a folder that no row names.
        unnamed = set(home.results.iterdir()) - {
            home.results / name for name in views.values_of(session, Result.folder)
        }
        folders += [folder for folder in unnamed if _is_of(folder / RTSTRUCT, dicom_id)]
        # Files first: if this is interrupted, the rows still say what is left to delete.
        for digest in digests:
            home.object_path(digest).unlink(missing_ok=True)
        for folder in filter(Path.exists, folders):
            shutil.rmtree(folder)
        for row in (*strays, patient):
            session.erase(row)
    sweep_models(database)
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
