"""The dashboard in Chromium, with 1,000 patients and 30,000 fractions stored."""

import random
import time
from datetime import datetime, timedelta
from statistics import median
from typing import Any

from playwright.sync_api import sync_playwright
from sqlalchemy import insert

from benchmarks.endurance import phantom
from interfraction.db.columns import Base, now
from tests.kit.clinic import Dashboard
from tests.kit.programs import program
from tests.kit.rows import all_rows

PATIENTS, FRACTIONS, ON_TREATMENT = 1000, 30, 40


def crowd(clinic, patients=PATIENTS):
    """Copies the rows of one finished scan. The copies have no images or contours, and one in five is reviewed."""
    model, chance = all_rows(clinic), random.Random(0)
    result = model["results"][-1]
    scan = next(row for row in model["scans"] if row["id"] == result["scan_id"])
    series = next(row for row in model["series"] if row["id"] == scan["series_id"])
    changes = [row for row in model["organ_changes"] if row["result_id"] == result["id"]]
    rows = {name: [] for name in Base.metadata.tables}

    def add(table, like=None, **values):
        rows[table].append(
            row := (model[table][-1] if like is None else like) | {"id": 10**4 + len(rows[table])} | values
        )
        return row["id"]

    for number in range(patients):
        patient = add(
            "patients",
            dicom_id=(key := f"SIM-{number:04}"),
            key=key,
            name=f"Simulated^{number}",
            audit_key=None,
            reconcile_at=None,
        )
        plan = add("plans", course_id=(course := add("courses", patient_id=patient)))
        ago = timedelta(0 if number >= patients - ON_TREATMENT else 20 + patients - number)
        for day in range(1, FRACTIONS + 1):
            back = ago + timedelta(FRACTIONS - day, minutes=number % 40)
            when: dict[str, Any] = {
                "acquired_at": datetime.now() - back,
                "received_at": now() - back,
                "station": f"LINAC{number % 4 + 1}",
            }
            images = add("series", series, patient_id=patient, uid=f"{number}.{day}", stack=[], image_uids=[], **when)
            fraction = add(
                "fractions", course_id=course, day=when["acquired_at"].date(), scan_day=day, number=day, planned=35
            )
            scan_id = add("scans", scan, series_id=images, plan_id=plan, fraction_id=fraction, reg_id=None)
            made = add("results", scan_id=scan_id, folder=f"{number}.{day}")
            add("daily_doses", result_id=made, **({} if day == FRACTIONS else {"record": None}))
            if chance.random() < 0.02:
                add(
                    "findings",
                    {},
                    result_id=made,
                    code="shift",
                    severity=chance.choice((2, 3)),
                    organ="Prostate",
                    message="Prostate has moved.",
                )
            for row in changes:
                volume_cc = row["planned_volume_cc"] * chance.gauss(1, 0.1)
                add("organ_changes", row, result_id=made, volume_cc=volume_cc)
                if day % 5 == 0 and row["role"] == "organ":
                    scores = {
                        "volume_cc": volume_cc,
                        "reviewed_volume_cc": volume_cc * chance.gauss(1, 0.04),
                        "dice": chance.gauss(0.93, 0.01),
                    }
                    about = {"result_id": made, "reviewed_set_id": result["automatic_id"], "organ": row["organ"]}
                    add("organ_accuracies", about | scores, unchanged=chance.random() < 0.7, centroid_shift_mm=1.0)
    with clinic.database.write() as session:
        for table in (table for table in Base.metadata.sorted_tables if rows[table.name]):
            session.execute(insert(table), rows[table.name])
    return scan["id"], patient


def time_pages(link, scan_id, patient, repeats):
    """For each page, the seconds after a click and after loading its address; then those of a slice change."""
    pages = {
        "Worklist": ("/", ["td", "other scans to review"]),
        "Patient": (f"/patient?patient={patient}", [".js-plotly-plot .point", ""]),
        "Fraction": (f"/fraction?scan={scan_id}", ["output", "Slice"]),
        "QA": ("/agreement", [".st-key-bland-altman-cc .point", ""]),
        "Models": ("/models", ["h2", "Patient-specific models"]),
        "System": ("/system", [".facts", "Nothing has been exported"]),
        "Audit": ("/audit", ["td", "Viewed"]),
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=["--disable-gpu", "--disable-background-networking"]
        )
        page, root = browser.new_page(viewport={"width": 1920, "height": 1080}), link.partition("/?")[0]
        page.goto(link)

        def follow(address):
            page.evaluate(FOLLOW, address)

        def timed(go, address, drawn):
            follow("/account")
            page.get_by_text("Sign out").wait_for()
            page.wait_for_timeout(700)
            started = time.perf_counter()
            go(address)
            page.wait_for_function(IS_DRAWN, arg=drawn, polling=20)
            return time.perf_counter() - started

        page.get_by_text("other scans to review").first.wait_for()
        for name, (address, drawn) in pages.items():
            ways = (follow, lambda address: page.goto(root + address, wait_until="commit"))
            yield name, *(median(timed(go, address, drawn) for _ in range(repeats)) for go in ways)
        timed(follow, *pages["Fraction"])
        alone = page.locator(".viewer").evaluate(SCROLL)
        page.get_by_label("Second image").select_option("sct")
        page.get_by_label("Dose", exact=True).check()
        page.wait_for_timeout(300)
        page.wait_for_function(IS_DRAWN, arg=pages["Fraction"][1])
        yield (
            "Slowest of 30 slice changes: CBCT alone; blended, with dose",
            alone,
            page.locator(".viewer").evaluate(SCROLL),
        )
        browser.close()


FOLLOW = """(href) => {
  const link = document.body.appendChild(Object.assign(document.createElement("a"), { href, className: "page" }));
  link.click();
  link.remove();
}"""
IS_DRAWN = """([selector, words]) => {
  const viewer = [...document.querySelectorAll("[data-testid^=stBidiComponent]")].map((host) => host.shadowRoot);
  const found = [document, ...viewer].flatMap((root) => [...(root?.querySelectorAll(selector) ?? [])]);
  return found.some((element) => element.textContent.includes(words));
}"""
SCROLL = """async (root) => {
  let slowest = 0;
  for (let n = 0; n < 30; n++) {
    const started = performance.now();
    root.querySelector("canvas").dispatchEvent(new WheelEvent("wheel", { deltaY: n < 15 ? 100 : -100 }));
    await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
    slowest = Math.max(slowest, performance.now() - started);
  }
  return slowest / 1000;
}"""


def trial(folder):
    site, day = Dashboard(folder / "home"), phantom(folder)
    site.take_files(day.parent / "plan", day / "cbct")
    site.work()
    scan_id, patient = crowd(site, patients=3)
    with site:
        list(time_pages(site.link, scan_id, patient, repeats=1))
