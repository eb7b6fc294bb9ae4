"""Commands on what is stored."""

import getpass
import json
from pathlib import Path
from typing import Annotated

import typer

from interfraction.cli.common import (
    HomeOption,
    JsonOption,
    OrganOption,
    open_database,
    organ_choices,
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
                    views.fraction_label(scan),
                    scan.state,
                    " ".join(views.reasons(scan)),
                )
                for scan in scans
            ),
        )
        if aside := views.set_aside(session):
            print("\nKept, and set aside:")
            print_table(("Patient", "Objects", "Reason"), aside)


@app.command()
def resolve(
    scan: Annotated[int, typer.Argument(min=1, max=2**31 - 1, help="The scan's number, from `status`.")],
    plan: Annotated[int | None, typer.Option(help="Use this plan. With no option, the plans are listed.")] = None,
    organ: OrganOption = None,
    retry: Annotated[bool, typer.Option("--retry", help="Run a failed or held scan again.")] = False,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Stop listing it. Its files are kept.")] = False,
    home: HomeOption = None,
) -> None:
    """Settle a held or failed scan."""
    from interfraction.dicom_node import resolving

    database = open_database(home)
    if plan is not None or organ or retry or dismiss:
        resolving.resolve(database, scan, plan, organ_choices(organ), dismiss)
    if dismiss:
        print(f"Scan {scan} is dismissed.")
        return
    with database.read() as session:
        found = resolving.find_scan(session, scan)
        print(f"Scan {scan} is {found.state}. {plain(found.reason)}")
        print_table(
            ("Plan", "Label", "Planning CT", "Structures"),
            (
                (item.id, item.label, item.series.acquired_at, ", ".join(c.name for c in item.structure_set.contours))
                for item in resolving.plans_for(found)
            ),
        )
