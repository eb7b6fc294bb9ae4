"""Commands that make data, train on it, and study the result."""

import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from interfraction.cli.common import HomeOption, print_table, progress_bar, protocol_for, staged_progress
from interfraction.errors import InputError

app = typer.Typer()


class Kind(StrEnum):
    UNET = "unet"


class Preset(StrEnum):
    PAPER = "paper"
    SMALL = "small"
    TINY = "tiny"


class Scatter(StrEnum):
    MIXED = "mixed"
    MILD = "mild"
    STRONG = "strong"


SiteOption = Annotated[str, typer.Option(help="pelvis, pancreas, or a protocol of your own.")]
SeedOption = Annotated[int, typer.Option(min=0, max=2**31 - 1)]
DataOption = Annotated[
    list[Path] | None, typer.Option(help="DICOM in any layout, or an nnU-Net folder. May be repeated.")
]
ReviewedOption = Annotated[bool, typer.Option("--reviewed", help="Use the approved scans and plans in the database.")]
PresetOption = Annotated[Preset, typer.Option(help="The paper's network, one for a CPU, or a quick coarse one.")]
StepsOption = Annotated[int | None, typer.Option(min=1, help="Train for this many steps.")]


@app.command()
def simulate(
    site: SiteOption,
    out: Annotated[Path, typer.Option(help="Receives one folder a patient.")],
    patients: Annotated[int, typer.Option(min=1, max=999)] = 1,
    fractions: Annotated[int, typer.Option(min=0, max=99, help="CBCTs for each patient.")] = 3,
    seed: SeedOption = 0,
    start: Annotated[
        Path | None, typer.Option("--from", help="Start from this plan folder or NIfTI label map.")
    ] = None,
    names: Annotated[Path | None, typer.Option(help="JSON with the label map's names.")] = None,
    ct: Annotated[Path | None, typer.Option(help="The label map's CT, as NIfTI.")] = None,
    scatter: Annotated[Scatter, typer.Option(help="Mixed gives a third of patients strong scatter.")] = Scatter.MIXED,
    home: HomeOption = None,
) -> None:
    """Generate courses: a plan, daily CBCTs and their true contours."""
    from interfraction.imaging.device import pick_device
    from interfraction.pipeline import simulated
    from interfraction.settings import Home

    if (names or ct) and not (start and not start.is_dir()):
        raise InputError("--names and --ct go with --from and a label map.")
    place = Home(home)
    scans = simulated.simulate(
        protocol_for(site, place),
        *(patients, fractions, seed, out),
        pick_device(place.settings.device),
        simulated.Start(start, names, ct) if start else None,
        {Scatter.MILD: False, Scatter.STRONG: True}.get(scatter),
    )
    with progress_bar() as bar:
        count = len(list(bar.track(scans, patients * (fractions + 1), description="Simulating")))
    print(f"{count} simulated scans are in {out}.")


@app.command()
def train(
    kind: Annotated[Kind, typer.Argument(help="The network.")],
    site: SiteOption,
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="A new folder for the model.")],
    data: DataOption = None,
    reviewed: ReviewedOption = False,
    preset: PresetOption = Preset.SMALL,
    minutes: Annotated[float | None, typer.Option(min=0.01, max=1e6, help="Wall time for the whole command.")] = None,
    steps: StepsOption = None,
    domains: Annotated[
        str | None, typer.Option(metavar="LIST", help="Some of cbct,ct,pseudo. Default: the preset's.")
    ] = None,
    seed: SeedOption = 0,
    home: HomeOption = None,
) -> None:
    """Train a network and write its bundle. After an interruption, the same command goes on."""
    deadline = time.monotonic() + 60 * minutes if minutes else None
    from interfraction.imaging.device import pick_device
    from interfraction.reports.losses import loss_files
    from interfraction.segmentation.presets import PRESETS
    from interfraction.settings import Home
    from interfraction.studies import fitting
    from interfraction.studies.cohort import for_site
    from interfraction.studies.gathering import gather, working_beside
    from interfraction.training.bundles import require_free

    place, wanted = Home(home), tuple(sorted(domains.split(","))) if domains else PRESETS[preset].domains
    if not set(wanted) <= set(fitting.DOMAINS):
        raise InputError(f"--domains takes some of {','.join(fitting.DOMAINS)}, joined by commas.")
    protocol, device = protocol_for(site, place), pick_device(place.settings.device)
    require_free(out)
    with staged_progress() as progress:
        progress("Listing scans", 0)
        sources, organs = for_site(gather(data or (), reviewed, protocol, place), protocol, preset is Preset.PAPER)
        options = fitting.Options(protocol, organs, preset.value, wanted, steps, seed, device)
        with working_beside(out) as work:
            manifest = fitting.fit(
                *fitting.hold_out(sources, seed),
                options,
                work,
                out,
                deadline,
                progress,
                lambda run: loss_files(run.losses),
            )
    used, scores = manifest["data"], manifest["scores"]
    print(
        f"{out}: {manifest['training']['steps']} steps on {used['patients']} patients "
        f"({used['cbct']} CBCT, {used['ct']} CT, {used['pseudo']} CT as pseudo-CBCT)."
    )
    print_table(("Organ", f"Dice on {scores['on']}"), scores["dice"].items())


@app.command()
def evaluate(
    site: SiteOption,
    out: Annotated[Path, typer.Option(help="Receives report.html and its CSV files.")],
    data: DataOption = None,
    reviewed: ReviewedOption = False,
    folds: Annotated[int, typer.Option(min=2)] = 3,
    n_cbct: Annotated[
        str | None, typer.Option(metavar="LIST", help="CBCTs to train on. Default: none, half, all.")
    ] = None,
    n_ct: Annotated[str | None, typer.Option(metavar="LIST", help="CTs to add. Default: none, all.")] = None,
    pseudo: Annotated[bool, typer.Option(help="Also try the CTs as pseudo-CBCTs.")] = True,
    baselines: Annotated[bool, typer.Option(help="Also score the three registrations.")] = True,
    preset: PresetOption = Preset.SMALL,
    minutes: Annotated[float | None, typer.Option(min=0.01, max=1e6, help="Wall time for each network.")] = None,
    steps: StepsOption = None,
    seed: SeedOption = 0,
    home: HomeOption = None,
) -> None:
    """Cross-validate the U-Net over a grid of training sets, beside registration. The same command goes on."""
    from interfraction.imaging.device import pick_device
    from interfraction.pipeline.layout import SIMULATED
    from interfraction.reports.study import write_study
    from interfraction.settings import Home
    from interfraction.studies import design
    from interfraction.studies.cohort import for_site
    from interfraction.studies.crossval import cross_validate
    from interfraction.studies.fitting import Options
    from interfraction.studies.gathering import gather, working_beside
    from interfraction.studies.tables import summarise

    place, counts = Home(home), (_counts(n_cbct), _counts(n_ct))
    protocol, device = protocol_for(site, place), pick_device(place.settings.device)
    if out.exists() and not (out / "scores").is_dir() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} holds something other than a study; choose another --out.")
    with staged_progress() as progress:
        progress("Listing scans", 0)
        sources, organs = for_site(gather(data or (), reviewed, protocol, place), protocol, mobile_only=True)
        split = design.make_folds(sources, folds, seed)
        grid, options = (
            design.make_grid(split, *counts, pseudo),
            Options(protocol, organs, preset.value, (), steps, seed, device),
        )
        with working_beside(out) as work:
            study = summarise(cross_validate(split, grid, options, minutes, baselines, out, work, progress))
    budget = (
        " or ".join(filter(None, (f"{steps} steps" * bool(steps), f"{minutes} minutes" * bool(minutes))))
        or "its usual steps"
    )
    about = (
        f"{protocol.label}: {folds} folds by patient, {study.scores['scan'].nunique()} test CBCTs of "
        f"{study.scores['patient'].nunique()} patients. Preset {preset}, {budget} for each network, on {device.type}."
    )
    about += " The scans are simulated." * all(source.patient.startswith(SIMULATED) for source in sources)
    report = write_study(study, about, out)
    means = study.scores.pivot_table("dice", "method", "organ", sort=False)
    print_table(
        ("Mean Dice", *means.columns), ([method, *(f"{v:.3f}" for v in row)] for method, *row in means.itertuples())
    )
    print(f"The report is {report}.")


def _counts(words: str | None) -> list[int] | None:
    if words is not None and not all(word.strip().isdecimal() for word in words.split(",")):
        raise InputError(f"{words!r} is not a list of counts such as 0,6,20.")
    return [int(word) for word in words.split(",")] if words else None
