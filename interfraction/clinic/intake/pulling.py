"""Fetching a patient's objects from an archive, and checking that all of them came."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, timedelta

from filelock import FileLock
from pydicom import Dataset

from interfraction.clinic.intake.indexer import empty_inbox
from interfraction.clinic.linking import reconcile
from interfraction.clinic.linking.evidence import Evidence
from interfraction.db import Database, catalogue, pulls
from interfraction.db.columns import now
from interfraction.db.models import Patient
from interfraction.dicom_node.scp import listen
from interfraction.dicom_node.scu import STUDY_ROOT_FIND, STUDY_ROOT_MOVE, PeerAssociation, calling
from interfraction.errors import InputError, InterfractionError, PeerRefusalError, PortTakenError
from interfraction.formats.dicom.header import MANUFACTURER, moment, text
from interfraction.protocols import load_protocols
from interfraction.settings import Home

RT_MODALITIES = ("RTSTRUCT", "RTPLAN", "REG", "RTRECORD", "RTDOSE")
ROUNDS = 3
SETTLED_AFTER = timedelta(hours=2)  # a whole CT series whose listing has stood this long is not listed on a schedule
BEFORE_THE_PLAN = timedelta(days=30)


@dataclass
class Pulled:
    objects: int = 0
    skipped_series: int = 0
    problems: list[str] = field(default_factory=list)


@contextmanager
def node_listening(home: Home) -> Iterator[None]:
    """An archive sends to the node, so if the services are not running, one is started for the while."""
    with ExitStack() as stack:
        with suppress(PortTakenError):
            stack.callback(listen(home).shutdown)
        yield


def pull_patient(database: Database, peer: str, dicom_id: str, since: date | None = None) -> Pulled:
    if not dicom_id.strip():
        raise InputError("Give a patient ID.")
    with _calling_archive(database, peer) as call:
        return _Puller(database, call, dicom_id.strip(), since, is_routine=False).run()


def pull_on_treatment(database: Database, peer: str) -> Pulled:
    """Pull what is new for every patient on treatment, and note how it went. One patient's trouble stops no other."""
    with database.read() as session:
        patients = [(patient.dicom_id, _course_start(patient)) for patient in pulls.on_treatment(session)]
    total = Pulled()
    try:
        with _calling_archive(database, peer) as call:
            for dicom_id, since in patients:
                try:
                    pulled = _Puller(database, call, dicom_id, since, is_routine=True).run()
                except PeerRefusalError as error:
                    pulled = Pulled(problems=[str(error)])
                total.objects += pulled.objects
                total.problems += pulled.problems
    except InterfractionError as error:
        total.problems.append(str(error))
    pulls.note_pull(database, peer, total.objects, " ".join(list(dict.fromkeys(total.problems))[-3:]) or None)
    return total


@contextmanager
def _calling_archive(database: Database, peer: str) -> Iterator[PeerAssociation]:
    home = database.home
    archive = home.settings.callable_peer(peer)
    with FileLock(home.run / "pull.lock"), calling(home, archive, (STUDY_ROOT_FIND, STUDY_ROOT_MOVE)) as call:
        yield call


def _course_start(patient: Patient) -> date | None:
    starts = [min(filter(None, (p.series.acquired_at for p in c.plans)), default=None) for c in patient.courses]
    latest = max(filter(None, starts), default=None)
    return latest.date() - BEFORE_THE_PLAN if latest else None


class _Puller:
    """One patient's pull. RT objects come first, since they say which CTs matter."""

    def __init__(
        self, database: Database, call: PeerAssociation, dicom_id: str, since: date | None, is_routine: bool
    ) -> None:
        self.database, self.call, self.dicom_id, self.since, self.is_routine = (
            database,
            call,
            dicom_id,
            since,
            is_routine,
        )
        self.node, self.pulled = database.home.settings.node, Pulled()

    def run(self) -> Pulled:
        found = [(study, series) for study in self._studies() for series in self._series_in(study)]
        if not found:
            if self.is_routine:
                return self.pulled
            raise InputError(
                f"The archive has nothing for that patient ID{f' since {self.since}' if self.since else ''}."
            )
        self.patient_id = pulls.ensure_patient(self.database, self.dicom_id)
        empty_inbox(self.database)
        with self.database.read() as session:
            self.ours = pulls.our_own(session, self.patient_id)
        for study, series in found:
            if text(series, "Modality") in RT_MODALITIES:
                self._fetch(study, text(series, "SeriesInstanceUID"), is_ct=False)
        for study, series_uid in self._wanted_cts([pair for pair in found if text(pair[1], "Modality") == "CT"]):
            self._fetch(study, series_uid, is_ct=True)
        return self.pulled

    def _studies(self) -> list[str]:
        """An archive matches wildcards, and some match part of an ID, so its answers are checked."""
        matches = self.call.find("STUDY", PatientID=self.dicom_id, StudyInstanceUID="", StudyDate="")
        return [
            text(study, "StudyInstanceUID")
            for study in matches
            if text(study, "PatientID") == self.dicom_id
            and text(study, "StudyInstanceUID")
            and not (self.since and (made_at := moment(study, "Study")) and made_at.date() < self.since)
        ]

    def _series_in(self, study: str) -> list[Dataset]:
        keys = dict.fromkeys(
            ("SeriesInstanceUID", "Modality", "SeriesDate", "Manufacturer", "ManufacturerModelName"), ""
        )
        return [
            item for item in self.call.find("SERIES", StudyInstanceUID=study, **keys) if text(item, "SeriesInstanceUID")
        ]

    def _wanted_cts(self, found: list[tuple[str, Dataset]]) -> list[tuple[str, str]]:
        """Planning CTs first. Other CTs from before treatment, such as the phases of a 4DCT, are left."""
        with self.database.read() as session:
            evidence = Evidence.gather(session, session.get_one(Patient, self.patient_id))
            claimed = {uid for _, stored in evidence.structure_sets for uid in stored.details["series_uids"]}
            all_say = all(stored.details["series_uids"] for _, stored in evidence.structure_sets)
        cts = [
            (study, text(series, "SeriesInstanceUID"), moment(series, "Series"), text(series, "ManufacturerModelName"))
            for study, series in found
            if text(series, "SeriesInstanceUID") not in self.ours and text(series, "Manufacturer") != MANUFACTURER
        ]
        planned = [
            made_at.date()
            for _, uid, made_at, model in cts
            if uid in claimed and made_at and not self.node.is_cbct(model)
        ]
        wanted = [
            (study, uid)
            for study, uid, made_at, model in cts
            if uid in claimed
            or self.node.is_cbct(model)
            or not (all_say and made_at and planned and made_at.date() <= min(planned))
        ]
        self.pulled.skipped_series = len(cts) - len(wanted)
        return sorted(wanted, key=lambda pair: pair[1] not in claimed)

    def _fetch(self, study: str, series_uid: str, is_ct: bool) -> None:
        if is_ct and self.is_routine and self._is_settled(series_uid):
            return
        keys = {"StudyInstanceUID": study, "SeriesInstanceUID": series_uid}
        listed = {text(image, "SOPInstanceUID") for image in self.call.find("IMAGE", **keys, SOPInstanceUID="")} - {""}
        if is_ct:
            pulls.note_listing(self.database, self.patient_id, series_uid, listed)
        absent = wanted = self._not_come(listed - self.ours)
        refusal = ""
        for round_ in range(ROUNDS if wanted else 0):
            whole = [("SERIES", keys)] if absent == listed and round_ == 0 else []
            for level, asked in whole or [("IMAGE", keys | {"SOPInstanceUID": uid}) for uid in sorted(absent)]:
                try:
                    self.call.move(self.node.ae_title, level, **asked)
                except PeerRefusalError as error:
                    refusal = f" {error}"
            empty_inbox(self.database)
            if not (absent := self._not_come(absent)):
                break
        self.pulled.objects += len(wanted) - len(absent)
        if absent:
            self.pulled.problems.append(
                f"{len(absent)} of the {len(listed)} objects of a series did not come in {ROUNDS} tries.{refusal}"
            )
        if wanted:
            protocols = load_protocols(self.database.home.protocols).values()
            reconcile(self.database, self.patient_id, protocols, None, {series_uid})

    def _is_settled(self, series_uid: str) -> bool:
        with self.database.read() as session:
            listing = catalogue.listing_of(session, self.patient_id, series_uid)
        return bool(
            listing and listing.changed_at < now() - SETTLED_AFTER and not self._not_come(set(listing.image_uids))
        )

    def _not_come(self, uids: set[str]) -> set[str]:
        with self.database.read() as session:
            return catalogue.not_come(session, self.patient_id, uids)
