"""Commands that need no services."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from interfraction.cli.common import (
    HomeOption,
    JsonOption,
    OrganOption,
    organ_choices,
    plain,
    print_table,
    progress_bar,
)

app = typer.Typer()


@app.command()
def contour(
    cbct_dir: Annotated[Path, typer.Argument(help="The CBCT's slices, and its REG if there is one.")],
    plan: Annotated[Path, typer.Option(help="The planning CT with its structure set.")],
    out: Annotated[Path, typer.Option(help="Receives RS.dcm, sct/ and report.json.")],
    organ: OrganOption = None,
    home: HomeOption = None,
) -> None:
    """Contour one fraction and make its synthetic CT."""
    with progress_bar() as bar:
        task = bar.add_task("Loading", total=None)
        from interfraction.imaging.device import pick_device
        from interfraction.pipeline.standalone import STEPS, contour_folder
        from interfraction.protocols import load_protocols
        from interfraction.settings import Home

        place = Home(home)
        report = contour_folder(
            cbct_dir,
            plan,
            out,
            load_protocols(place.protocols).values(),
            pick_device(place.settings.device),
            organ_choices(organ),
            lambda step: bar.update(task, description=step, total=len(STEPS), completed=STEPS.index(step)),
        )
    print_table(
        ("Structure", "Volume (cc)", "Planned (cc)", "Truncated"),
        (
            (name, row["volume_cc"] or "not contoured", row["planned_volume_cc"], "yes" if row["truncated"] else "")
            for name, row in report["organs"].items()
        ),
    )
    for finding in report["findings"]:
        print(f"{finding['severity'].capitalize()}: {plain(finding['message'])}")


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="A.dcm", help="A structure set.")],
    second: Annotated[Path, typer.Argument(metavar="B.dcm", help="The structure set to compare it with.")],
    image: Annotated[Path, typer.Option(help="The series that both lie on.")],
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Compare two structure sets, organ by organ."""
    from interfraction.pipeline.comparison import compare_files
    from interfraction.protocols import load_protocols
    from interfraction.settings import Home

    compared, unpaired = compare_files(first, second, image, list(load_protocols(Home(home).protocols).values()))
    if as_json:
        print(json.dumps({name: asdict(row) for name, row in compared.items()}, indent=1))
    else:
        print_table(
            ("Organ", "A (cc)", "B (cc)", "Shift (mm)", "Dice", "Jaccard", "SMBD", "MSD", "RMS", "HD95"),
            (
                [name, *(value for value in asdict(row).values() if not isinstance(value, tuple))]
                for name, row in compared.items()
            ),
        )
    if unpaired:
        typer.echo(f"Contoured in only one of the two: {plain(', '.join(unpaired))}", err=True)
