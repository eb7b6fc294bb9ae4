"""Commands on what is stored."""

import getpass
import json
from pathlib import Path
from typing import Annotated

import typer

from interfraction.cli.common import (
    HomeOption,
    JsonOption,
    PatientArgument,
    open_database,
    plain,
    print_table,
    progress_bar,
)
from interfraction.errors import InputError

app = typer.Typer()


@app.command("import")
def import_(
    paths: Annotated[list[Path], typer.Argument(help="DICOM files or folders.")],
    reviewed: Annotated[bool, typer.Option("--reviewed", help="Mark the structure sets as truth.")] = False,
    home: HomeOption = None,
) -> None:
    """Take in DICOM files as the node would."""
    from interfraction.dicom.files import find_files
    from interfraction.dicom_node.importing import import_files

    files, database = find_files(paths), open_database(home)
    with progress_bar() as bar:
        outcome = import_files(
            database, bar.track(files, description="Importing"), getpass.getuser() if reviewed else None
        )
    if outcome.not_dicom == len(files):
        raise InputError("No DICOM file is there.")
    print(f"{outcome.stored} objects stored, {outcome.set_aside} set aside, {outcome.not_dicom} other files skipped.")
    if outcome.refused:
        raise InputError("\n".join(map(plain, outcome.refused)))


@app.command()
def status(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """List every CBCT with its state."""
    from interfraction.db import views

    database = open_database(home)
    with database.read() as session:
        scans = views.all_scans(session)
        if as_json:
            print(json.dumps([views.status_of(scan, database.home) for scan in scans], indent=1))
            return
        print_table(
            ("Scan", "Patient", "Acquired", "Fraction", "State", "Reason or findings"),
            (
                (
                    scan.id,
                    scan.series.patient.dicom_id,
                    scan.series.acquired_at and f"{scan.series.acquired_at:%Y-%m-%d %H:%M}",
                    views.fraction_label(scan.fraction),
                    scan.state,
                    " ".join(views.reasons(scan)),
                )
                for scan in scans
            ),
        )
        if troubles := views.troubles(session, database.home):
            print("\nNot sent or not pulled:")
            print_table(("Peer", "What", "Reason"), troubles)
        if aside := views.set_aside(session):
            print("\nKept, and set aside:")
            print_table(("Patient", "Objects", "Reason"), aside)


@app.command()
def fractions(patient_id: PatientArgument, as_json: JsonOption = False, home: HomeOption = None) -> None:
    """List a patient's days of treatment, those with no scan included."""
    from interfraction.db import views

    with open_database(home).read() as session:
        days = [day for course in views.find_patient(session, patient_id).courses for day in course.fractions]
        if as_json:
            print(json.dumps([views.summary_of(day) for day in days], indent=1))
            return
        print_table(
            ("Site", "Day", "Fraction", "Scans"),
            (
                (
                    day.course.site,
                    day.day,
                    views.fraction_label(day),
                    ", ".join(str(scan.id) for scan in day.scans) or "No scan",
                )
                for day in days
            ),
        )


@app.command()
def report(
    patient_id: PatientArgument,
    out: Annotated[Path, typer.Option(help="The PDF to write. An earlier one of that name is replaced.")],
    home: HomeOption = None,
) -> None:
    """Write a patient's course report: images, trends, findings and decisions."""
    from interfraction.db import audit, views
    from interfraction.reports.course import course_report

    if out.suffix.lower() != ".pdf":
        raise InputError("--out names a file that ends in .pdf.")
    database = open_database(home, must_exist=True)
    content = course_report(database, patient_id)
    with database.write() as session:
        audit.record(
            session, getpass.getuser(), audit.Action.DOWNLOADED, views.find_patient(session, patient_id), "Report"
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    out.touch(0o600)
    out.write_bytes(content)
    print(f"Written to {out}.")
