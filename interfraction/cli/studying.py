"""The command that repeats the two papers' studies."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from interfraction.cli.common import HomeOption, print_table, protocol_for, staged_progress
from interfraction.cli.learning import (
    DataOption,
    PresetName,
    PresetOption,
    ReviewedOption,
    SeedOption,
    SiteOption,
    StepsOption,
)
from interfraction.errors import InputError

app = typer.Typer()


class StudyName(StrEnum):
    """These are the studies that `evaluate` can run."""

    DOMAINS = "domains"
    METHODS = "methods"
    SYNTHESIS = "synthesis"


@app.command()
def evaluate(
    site: SiteOption,
    out: Annotated[Path, typer.Option(help="Receives report.html and its CSV files.")],
    study: Annotated[
        StudyName,
        typer.Option(
            help="The U-Net over a grid of training sets, beside registration; "
            "the pancreas paper's four methods; or its cycleGAN alone, which needs no contours."
        ),
    ] = StudyName.DOMAINS,
    data: DataOption = None,
    reviewed: ReviewedOption = False,
    folds: Annotated[int, typer.Option(min=2)] = 3,
    leave_one_out: Annotated[bool, typer.Option("--leave-one-out", help="One fold for each patient.")] = False,
    first: Annotated[int | None, typer.Option(min=1, help="Run only this many of the folds.")] = None,
    n_cbct: Annotated[
        str | None, typer.Option(metavar="LIST", help="CBCTs to train on. Default: none, half, all.")
    ] = None,
    n_ct: Annotated[str | None, typer.Option(metavar="LIST", help="CTs to add. Default: none, all.")] = None,
    pseudo: Annotated[bool, typer.Option(help="Also try the CTs as pseudo-CBCTs.")] = True,
    baselines: Annotated[bool, typer.Option(help="Also score the three registrations.")] = True,
    preset: PresetOption = PresetName.SMALL,
    minutes: Annotated[float | None, typer.Option(min=0.01, max=1e6, help="Wall time for each network.")] = None,
    steps: StepsOption = None,
    seed: SeedOption = 0,
    home: HomeOption = None,
) -> None:
    """Cross-validate by patient, and write a report. After an interruption, the same command resumes."""
    from interfraction.imaging.device import pick_device
    from interfraction.learning.cohort import for_site
    from interfraction.learning.fitting import Options
    from interfraction.learning.gathering import gather, gather_pairs, scratch_beside
    from interfraction.reports.comparison import write_comparison
    from interfraction.reports.page import PAGE
    from interfraction.reports.study import write_study
    from interfraction.settings import Home
    from interfraction.studies import design
    from interfraction.studies.comparison import compare_by_folds
    from interfraction.studies.crossval import cross_validate
    from interfraction.studies.running import StudyRun, require_study_folder
    from interfraction.studies.tables import summarise

    place, counts, count = Home(home), (_counts(n_cbct), _counts(n_ct)), None if leave_one_out else folds
    if study is not StudyName.DOMAINS and (n_cbct or n_ct or not pseudo or not baselines):
        raise InputError("--n-cbct, --n-ct, --no-pseudo and --no-baselines go with --study domains.")
    protocol, device = protocol_for(site, place), pick_device(place.settings.device)
    require_study_folder(out)
    with staged_progress() as progress:
        progress("Listing scans", 0)
        sources, organs = (
            ([], ())
            if study is StudyName.SYNTHESIS
            else for_site(gather(data or (), reviewed, protocol, place), protocol, study is StudyName.DOMAINS)
        )
        run = StudyRun(Options(protocol, organs, preset.value, (), steps, seed, device), minutes, out, progress)
        if study is StudyName.DOMAINS:
            split = design.make_folds(sources, count, seed)
            grid = design.make_grid(split, *counts, pseudo)
            with scratch_beside(out) as work:
                rows = cross_validate(split[:first], grid, baselines, run, work)
            summary = summarise(rows)
            write_study(summary, run.caption(len(split), first, rows, {source.patient for source in sources}), out)
            means = summary.scores.pivot_table("dice", "method", "organ", sort=False).map("{:.3f}".format)
            tables = [means.reset_index().rename(columns={"method": "Mean Dice"})]
        else:
            pairs, contoured = gather_pairs(data or (), reviewed, protocol, place), [s for s in sources if s.is_cbct]
            patients = {item.patient for item in (pairs if study is StudyName.SYNTHESIS else contoured)}
            having = "a contoured CBCT" if sources else "a CBCT and its plan"
            groups = design.split_patients(patients, count, seed, having)
            with scratch_beside(out) as work:
                found = compare_by_folds(pairs, contoured, groups[:first], run, work)
            caption = run.caption(len(groups), first, found.scores or found.images, patients)
            tables = write_comparison(found, caption, out)
    for table in tables:
        print_table(list(table), table.itertuples(index=False))
    print(f"The report is {out / PAGE}.")


def _counts(words: str | None) -> list[int] | None:
    if words is not None and not all(word.strip().isdecimal() for word in words.split(",")):
        raise InputError(f"{words!r} is not a list of counts such as 0,6,20.")
    return [int(word) for word in words.split(",")] if words else None
