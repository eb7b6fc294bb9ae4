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


def find_patient(session: Session, name: str) -> Patient:
    """Return the patient who has an ID, or refuse. Where two issuers share the ID, it is written ID@ISSUER."""
    if len(found := session.every(Patient, dicom_id=name)) > 1:
        raise InputError(f"Several patients have that ID; give one of {', '.join(map(full_id, found))}.")
    stems = (name[:place] for place, letter in enumerate(name) if letter == "@")
    found = found or [p for stem in stems for p in session.every(Patient, dicom_id=stem) if full_id(p) == name]
    if not found:
        raise InputError("No patient has that ID.")
    return found[0]


def full_id(patient: Patient) -> str:
    """Return a patient's ID with its issuer, which `find_patient` always understands."""
    return f"{patient.dicom_id}@{patient.issuer}"


def protocols_of(home: Home) -> list[Protocol]:
    """Return the built-in protocols and the clinic's own, as their files now read."""
    return list(load_protocols(home.protocols).values())


def protocol_for_course(home: Home, course: Course) -> Protocol:
    """Return the protocol of a course's site."""
    return protocol_of(course.site, protocols_of(home))
