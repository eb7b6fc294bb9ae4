"""Deleting a patient whole."""

import shutil

from sqlalchemy import delete, select

from interfraction.db.database import Database
from interfraction.db.models import Patient, Result, Scan, Series, StoredObject
from interfraction.errors import InputError


def erase_patient(database: Database, dicom_id: str) -> int:
    """Remove a patient's rows, archived objects and results, and return the number of objects."""
    home = database.home
    with database.write() as session:
        patient_id = session.scalar(select(Patient.id).filter_by(dicom_id=dicom_id))
        if patient_id is None:
            raise InputError("No patient has that ID.")
        digests = session.scalars(select(StoredObject.digest).filter_by(patient_id=patient_id)).all()
        folders = session.scalars(select(Result.folder).join(Scan).join(Series).filter_by(patient_id=patient_id)).all()
        # Files first: if this is interrupted, the rows still say what is left to delete.
        for digest in digests:
            home.object_path(digest).unlink(missing_ok=True)
        for folder in folders:
            if (home.results / folder).exists():
                shutil.rmtree(home.results / folder)
        session.execute(delete(Patient).filter_by(id=patient_id))
    database.forget_deleted()
    return len(digests)
