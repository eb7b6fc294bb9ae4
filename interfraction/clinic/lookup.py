"""Scans, patients and protocols are found here by what a person calls them."""

from interfraction.db import Session
from interfraction.db.models import Course, Patient, Scan
from interfraction.errors import InputError
from interfraction.protocols import Protocol, load_protocols
from interfraction.protocols.matching import protocol_of
from interfraction.settings import Home


def find_scan(session: Session, scan_id: int) -> Scan:
    """Return the scan that has a number, or refuse."""
    if (scan := session.get(Scan, scan_id)) is None:
        raise InputError(f"There is no scan {scan_id}; `interfraction status` lists them.")
    return scan


def find_patient(session: Session, dicom_id: str) -> Patient:
    """Return the patient who has a DICOM patient ID, or refuse."""
    if (patient := session.first(Patient, dicom_id=dicom_id)) is None:
        raise InputError("No patient has that ID.")
    return patient


def protocols_of(home: Home) -> list[Protocol]:
    """Return the built-in protocols and the clinic's own, as their files now read."""
    return list(load_protocols(home.protocols).values())


def protocol_for_course(home: Home, course: Course) -> Protocol:
    """Return the protocol of a course's site."""
    return protocol_of(course.site, protocols_of(home))
