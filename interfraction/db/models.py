"""The clinical tables. Deleting a patient deletes every row that belongs to them."""

from datetime import date, datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from interfraction.db.columns import Base, Utc, flag, link, now, owned, owner

DEMO_PREFIX = "INTERFRACTION-DEMO-"  # of a patient ID


class State(StrEnum):
    RECEIVING = "receiving"
    HELD = "held"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class Origin(StrEnum):
    RECEIVED = "received"  # from a planning system or a linac
    ENGINE = "engine"
    EDITED = "edited"  # by a person, on the dashboard
    PLACED = "placed"  # the planning contours, moved rigidly onto a scan


class Choice(StrEnum):
    CONTINUE = "continue"
    COACH = "coach preparation"
    IMAGE_AGAIN = "image again"
    REPLAN = "replan"


class ExportState(StrEnum):
    QUEUED = "queued"
    SENT = "sent"
    FAILED = "failed"
    CANCELLED = "cancelled"


class ModelState(StrEnum):
    TRAINING = "training"
    FAILED = "failed"
    REJECTED = "rejected"
    PROPOSED = "proposed"
    PROMOTED = "promoted"
    ROLLED_BACK = "rolled back"


class Patient(Base):
    __tablename__ = "patients"

    dicom_id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    reconcile_at: Mapped[datetime | None] = mapped_column("settle_at", Utc, index=True)
    audit_key: Mapped[str | None] = mapped_column(index=True)  # random; all that the audit trail knows of them

    series: Mapped[list["Series"]] = owned(back_populates="patient", order_by="Series.id")
    courses: Mapped[list["Course"]] = owned(back_populates="patient", order_by="Course.id")


class Series(Base):
    """A CT series: a planning CT, a CBCT or something else."""

    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("patient_id", "uid"),)

    patient_id: Mapped[int] = owner("patients")
    uid: Mapped[str] = mapped_column(index=True)
    patient_name: Mapped[str]
    birth_date: Mapped[str]
    model: Mapped[str]
    station: Mapped[str]
    is_cbct: Mapped[bool] = mapped_column(default=False)
    acquired_at: Mapped[datetime | None] = mapped_column(index=True)
    received_at: Mapped[datetime] = mapped_column(Utc, index=True)  # of its latest slice
    dismissed: Mapped[bool] = mapped_column(default=False)  # by a person, as no scan of ours
    receiving: Mapped[bool] = mapped_column(default=True)
    doubted_until: Mapped[datetime | None] = mapped_column(Utc)  # it only looks complete until then
    # What its slices add up to:
    problem: Mapped[str | None]
    frame_uid: Mapped[str] = mapped_column(default="", index=True)
    digest: Mapped[str | None]
    plan_uids: Mapped[list[Any]] = mapped_column(default=list)
    image_uids: Mapped[list[Any]] = mapped_column(default=list, deferred=True)
    stack: Mapped[list[Any]] = mapped_column(default=list, deferred=True)  # the objects' digests, from feet to head
    grid: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)

    patient: Mapped[Patient] = relationship(back_populates="series")
    scan: Mapped["Scan | None"] = owned(back_populates="series")
    structure_sets: Mapped[list["StoredStructureSet"]] = relationship(
        back_populates="series", order_by="StoredStructureSet.id"
    )

    @property
    def truth(self) -> "StoredStructureSet | None":
        """The structure set that a person last vouched for."""
        reviewed = [(item.reviewed_at, item.id, item) for item in self.structure_sets if item.reviewed_at]
        return max(reviewed)[2] if reviewed else None


class StoredObject(Base):
    """One DICOM object in the archive."""

    __tablename__ = "objects"

    digest: Mapped[str] = mapped_column(unique=True)
    patient_id: Mapped[int | None] = owner("patients")
    series_id: Mapped[int | None] = owner("series")
    kind: Mapped[str]
    uid: Mapped[str] = mapped_column(index=True)
    received_at: Mapped[datetime] = mapped_column(Utc)
    details: Mapped[dict[str, Any]]  # what linking needs, so that it reads no file
    set_aside: Mapped[str | None] = mapped_column(index=True)  # why it is not used
    outdated: Mapped[bool] = flag(index=True)  # an earlier release read less from it than we now need

    patient: Mapped[Patient | None] = relationship()
    series: Mapped[Series | None] = relationship()


class StoredStructureSet(Base):
    __tablename__ = "structure_sets"

    patient_id: Mapped[int] = owner("patients")
    series_id: Mapped[int | None] = link("series")
    object_id: Mapped[int | None] = owner("objects")
    origin: Mapped[str]
    author: Mapped[str]  # the engine and its version, or the system that sent it
    label: Mapped[str]
    digest: Mapped[str]
    stored_at: Mapped[datetime] = mapped_column(Utc, default=now)
    reviewed_by: Mapped[str | None]  # set only by a person; it makes the set the truth for its series
    reviewed_at: Mapped[datetime | None] = mapped_column(Utc)

    series: Mapped[Series | None] = relationship(back_populates="structure_sets")
    source: Mapped[StoredObject | None] = relationship()
    contours: Mapped[list["Contour"]] = owned(order_by="Contour.id")


class Contour(Base):
    """All the loops of one structure."""

    __tablename__ = "contours"

    structure_set_id: Mapped[int] = owner("structure_sets")
    name: Mapped[str]
    kind: Mapped[str]
    colour: Mapped[list[Any]]
    note: Mapped[str]
    slab_mm: Mapped[float | None]
    loop_sizes: Mapped[list[Any]]
    points: Mapped[bytes] = mapped_column(deferred=True)  # little-endian float32 (x, y, z), in LPS mm


class Course(Base):
    __tablename__ = "courses"

    patient_id: Mapped[int] = owner("patients")
    site: Mapped[str]
    goals: Mapped[list[Any] | None]  # lines that a person has written in place of the protocol's

    patient: Mapped[Patient] = relationship(back_populates="courses")
    plans: Mapped[list["Plan"]] = relationship(back_populates="course", order_by="Plan.id", passive_deletes=True)
    fractions: Mapped[list["Fraction"]] = owned(back_populates="course", order_by="Fraction.day")


class Plan(Base):
    """A planning CT with one structure set. A replan is another plan in the same course."""

    __tablename__ = "plans"

    course_id: Mapped[int] = owner("courses")
    structure_set_id: Mapped[int] = owner("structure_sets")
    series_id: Mapped[int] = owner("series")
    label: Mapped[str]
    organ_choices: Mapped[dict[str, Any]] = mapped_column(default=dict)  # made by a person
    problem: Mapped[str | None]

    course: Mapped[Course] = relationship(back_populates="plans")
    structure_set: Mapped[StoredStructureSet] = relationship()
    series: Mapped[Series] = relationship()
    patient_models: Mapped[list["PatientModel"]] = owned(back_populates="plan", order_by="PatientModel.id")


class Fraction(Base):
    """A day of treatment."""

    __tablename__ = "fractions"
    __table_args__ = (UniqueConstraint("course_id", "day"),)

    course_id: Mapped[int] = owner("courses")
    day: Mapped[date]
    scan_day: Mapped[int]  # its place among the course's days that have a scan; 0 if it has none
    number: Mapped[int | None]  # in the course, by the treatment records
    planned: Mapped[int | None]  # the number that the course will end on

    course: Mapped[Course] = relationship(back_populates="fractions")
    scans: Mapped[list["Scan"]] = relationship(back_populates="fraction", passive_deletes=True)


class Scan(Base):
    """A CBCT, and the work owed on it."""

    __tablename__ = "scans"
    __table_args__ = ({"sqlite_autoincrement": True},)  # people quote a scan's number, so none is used twice

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id", ondelete="CASCADE"), unique=True)
    plan_id: Mapped[int | None] = link("plans")
    fraction_id: Mapped[int | None] = link("fractions")
    reg_id: Mapped[int | None] = link("objects")
    state: Mapped[str] = mapped_column(index=True, default=State.RECEIVING)
    reason: Mapped[str | None]
    plan_is_chosen: Mapped[bool] = mapped_column(default=False)  # by a person
    same_patient: Mapped[bool] = flag()  # a person has vouched for it, though name or birth date differ from the plan's
    plan_dose: Mapped[dict[str, Any] | None]  # the RT Doses that add up to its plan's dose, or why there are none
    inputs: Mapped[str | None]  # a hash of all that the result depends on
    submitted_at: Mapped[datetime | None] = mapped_column(Utc)
    ticket: Mapped[str | None]  # held by the one run that may store a result
    heartbeat_at: Mapped[datetime | None] = mapped_column(Utc)
    attempts: Mapped[int] = mapped_column(default=0)

    series: Mapped[Series] = relationship(back_populates="scan")
    plan: Mapped[Plan | None] = relationship()
    fraction: Mapped[Fraction | None] = relationship(back_populates="scans")
    reg: Mapped[StoredObject | None] = relationship()
    results: Mapped[list["Result"]] = owned(back_populates="scan", order_by="Result.id")
    deliveries: Mapped[list["Export"]] = owned(back_populates="scan", order_by="Export.id")
    decisions: Mapped[list["Decision"]] = owned(order_by="Decision.id")

    @property
    def decision(self) -> "Decision | None":
        """The one that stands."""
        return next((item for item in self.decisions if not item.void), None) if self.state == State.DONE else None

    def reopen(self) -> None:
        for item in self.decisions:
            item.void = True

    @property
    def result(self) -> "Result | None":
        """The result for the scan as it stands. Earlier ones are superseded."""
        return self.results[-1] if self.state == State.DONE else None

    @property
    def draft(self) -> "Result | None":
        """The contours of the run under way, once they are stored."""
        return self.results[-1] if self.results and self.results[-1].folder == self.ticket else None

    def move_to(self, state: State, reason: str | None = None) -> None:
        """Change state, which voids any run under way."""
        self.state, self.reason, self.ticket, self.submitted_at = state, reason, None, None


class Result(Base):
    __tablename__ = "results"

    scan_id: Mapped[int] = owner("scans")
    automatic_id: Mapped[int] = owner("structure_sets")
    placed_id: Mapped[int] = owner("structure_sets")
    inputs: Mapped[str]  # empty in a draft
    folder: Mapped[str] = mapped_column(index=True)  # within the home's results
    sct_series_uid: Mapped[str] = mapped_column(index=True)
    engine: Mapped[str]
    device: Mapped[str]
    match_source: Mapped[str]
    outline_mm: Mapped[float | None]  # the body outline's largest change; negative is inwards
    contoured_at: Mapped[datetime] = mapped_column(Utc, default=now)

    scan: Mapped[Scan] = relationship(back_populates="results")
    automatic: Mapped[StoredStructureSet] = relationship(foreign_keys="Result.automatic_id")
    placed: Mapped[StoredStructureSet] = relationship(foreign_keys="Result.placed_id")
    changes: Mapped[list["OrganChange"]] = owned(order_by="OrganChange.id")
    accuracies: Mapped[list["OrganAccuracy"]] = owned(back_populates="result", order_by="OrganAccuracy.id")
    findings: Mapped[list["StoredFinding"]] = owned(order_by="StoredFinding.id")
    dose: Mapped["DailyDose | None"] = owned(back_populates="result")

    @property
    def worst_first(self) -> list["StoredFinding"]:
        return sorted(self.findings, key=lambda row: -row.severity)


class OrganChange(Base):
    """Metrics against the planning contour. They measure how the anatomy has changed, not how right we are."""

    __tablename__ = "organ_changes"

    result_id: Mapped[int] = owner("results")
    organ: Mapped[str]
    role: Mapped[str]
    volume_cc: Mapped[float | None]
    planned_volume_cc: Mapped[float]
    truncated: Mapped[bool]
    shift_from_plan_mm: Mapped[float | None]
    dice_to_plan: Mapped[float | None]
    smbd_to_plan_mm: Mapped[float | None]
    hd95_to_plan_mm: Mapped[float | None]
    confidence: Mapped[float | None]  # the contour's expected IoU with the truth


class OrganAccuracy(Base):
    """Metrics against a reviewed contour of the same scan."""

    __tablename__ = "organ_accuracies"

    result_id: Mapped[int] = owner("results")
    reviewed_set_id: Mapped[int] = owner("structure_sets")
    organ: Mapped[str]
    unchanged: Mapped[bool]  # our own contour was accepted, so it agrees by construction
    volume_cc: Mapped[float]
    reviewed_volume_cc: Mapped[float]
    centroid_shift_mm: Mapped[float]
    dice: Mapped[float | None]
    jaccard: Mapped[float | None]
    smbd_mm: Mapped[float | None]
    msd_mm: Mapped[float | None]
    rms_mm: Mapped[float | None]
    hd95_mm: Mapped[float | None]

    result: Mapped[Result] = relationship(back_populates="accuracies")


class StoredFinding(Base):
    __tablename__ = "findings"

    result_id: Mapped[int] = owner("results")
    code: Mapped[str]
    severity: Mapped[int]
    message: Mapped[str]
    organ: Mapped[str | None]


class DailyDose(Base):
    """A result's dose estimate: owed, made, or refused with a reason."""

    __tablename__ = "daily_doses"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id", ondelete="CASCADE"), unique=True)
    wanted: Mapped[str]  # a hash of all that it depends on
    made: Mapped[str | None]  # that hash when it was last worked out
    is_pending: Mapped[bool] = flag(name="is_owed", index=True)
    claimed_at: Mapped[datetime | None] = mapped_column(Utc)
    delivered: Mapped[int | None]  # fractions up to the next usable scan; None if its day is none
    total: Mapped[int | None]  # fractions in the course, by the records
    is_chained: Mapped[bool] = flag()  # later days build on it
    is_accumulated: Mapped[bool] = flag()
    problem: Mapped[str | None]
    radiation: Mapped[str | None]  # if not photons
    depth_mm: Mapped[float | None]  # the largest change of water-equivalent depth
    beam: Mapped[str | None]  # along which
    record: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)

    result: Mapped[Result] = relationship(back_populates="dose")


class Decision(Base):
    """What a person concluded from a scan."""

    __tablename__ = "decisions"

    scan_id: Mapped[int] = owner("scans")
    choice: Mapped[str]
    note: Mapped[str]
    decided_by: Mapped[str]
    decided_at: Mapped[datetime] = mapped_column(Utc, default=now)
    void: Mapped[bool] = flag()  # the contours have changed since, or a later decision has replaced it


class Alias(Base):
    """A name that a person has mapped to an organ, for the plans that come later."""

    __tablename__ = "aliases"
    __table_args__ = (UniqueConstraint("site", "name"),)

    site: Mapped[str]
    name: Mapped[str]
    organ: Mapped[str]
    rivals: Mapped[list[Any]]  # the other candidates, to which it was preferred


class Export(Base):
    """An export of one version of a scan's contours: owed, made or given up."""

    __tablename__ = "deliveries"

    scan_id: Mapped[int] = owner("scans")
    structure_set_id: Mapped[int] = owner("structure_sets")
    destination: Mapped[str]  # a peer's name, or a folder's path
    approved: Mapped[bool]
    state: Mapped[str] = mapped_column(default=ExportState.QUEUED)
    reason: Mapped[str | None]
    requested_by: Mapped[str]
    requested_at: Mapped[datetime] = mapped_column(Utc, default=now)
    due_at: Mapped[datetime | None] = mapped_column(Utc, index=True)  # of the next attempt
    attempts: Mapped[int] = mapped_column(default=0)
    sent_at: Mapped[datetime | None] = mapped_column(Utc)
    object_uids: Mapped[list[Any]] = mapped_column(default=list, deferred=True)

    scan: Mapped[Scan] = relationship(back_populates="deliveries")
    structure_set: Mapped[StoredStructureSet] = relationship()

    @property
    def place(self) -> str:
        return "Files" if self.destination.startswith("/") else self.destination


class Listing(Base):
    """What an archive says that a CT series holds."""

    __tablename__ = "listings"
    __table_args__ = (UniqueConstraint("patient_id", "series_uid"),)

    patient_id: Mapped[int] = owner("patients")
    series_uid: Mapped[str]
    image_uids: Mapped[list[Any]]
    changed_at: Mapped[datetime] = mapped_column(Utc)


class Pull(Base):
    """How the latest scheduled pull from an archive went."""

    __tablename__ = "pulls"

    peer: Mapped[str] = mapped_column(unique=True)
    finished_at: Mapped[datetime] = mapped_column(Utc)
    objects: Mapped[int]
    problem: Mapped[str | None]


class SiteModel(Base):
    """A model that was trained on a site's patients."""

    __tablename__ = "site_models"

    site: Mapped[str]
    kind: Mapped[str]
    state: Mapped[str] = mapped_column(default=ModelState.TRAINING)
    reason: Mapped[str | None]
    label: Mapped[str | None]  # as results name it
    folder: Mapped[str]
    inputs: Mapped[str]  # a hash of the scans for its training and its gate
    trained_on: Mapped[list[Any]] = mapped_column(deferred=True)  # a hash of each
    rival_id: Mapped[int | None]  # the model in use that the gate compared it with
    gate: Mapped[list[Any]] = mapped_column(default=list)
    begun_at: Mapped[datetime] = mapped_column(Utc, default=now)
    promoted_by: Mapped[str | None]
    promoted_at: Mapped[datetime | None] = mapped_column(Utc)
    rolled_back_by: Mapped[str | None]
    rolled_back_at: Mapped[datetime | None] = mapped_column(Utc)


class PatientModel(Base):
    """A model of one plan, owed or trained."""

    __tablename__ = "personal_models"

    plan_id: Mapped[int] = owner("plans")
    plan_key: Mapped[str]  # a hash of the CT and contours that it learns from
    reviews: Mapped[dict[str, Any]]  # the digest of each reviewed set that it learns from, by series
    state: Mapped[str] = mapped_column(index=True, default=State.QUEUED)
    reason: Mapped[str | None]
    label: Mapped[str | None]
    folder: Mapped[str]
    started_from: Mapped[int | None]  # a site model
    heartbeat_at: Mapped[datetime] = mapped_column(Utc, default=now)
    attempts: Mapped[int] = mapped_column(default=0)

    plan: Mapped[Plan] = relationship(back_populates="patient_models")
