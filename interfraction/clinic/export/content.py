"""The DICOM objects of one export are made here."""

import uuid
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import cached_property

from pydicom import Dataset, uid

from interfraction.clinic.export.accumulated import Accumulated
from interfraction.clinic.export.placing import on_slices
from interfraction.clinic.export.queue import outgoing
from interfraction.db.contours import grid_of_series, structures_of
from interfraction.db.file_store import archived_series, read_archived
from interfraction.db.models import Origin, Scan
from interfraction.formats.dicom.files import read_file
from interfraction.formats.dicom.series import CtSeries, read_series
from interfraction.formats.dicom.write_rtstruct import build_rtstruct
from interfraction.formats.dicom.writing import as_implicit, stamp
from interfraction.formats.layout import SCT, label_for
from interfraction.imaging.structures import ReviewMark, Structure
from interfraction.protocols.names import unique_name
from interfraction.settings import Home

SOP_CLASSES = (uid.CTImageStorage, uid.RTStructureSetStorage)
MARKS = {None: "", ReviewMark.CORRECTED: "Corrected in review", ReviewMark.REJECTED: "Rejected in review"}
ORIGINS = {Origin.ENGINE: "Automatic contours,", Origin.EDITED: "Corrected by", Origin.RECEIVED: "From"}


class ExportContent:
    """This is what an export holds. It is made from a scan's rows, and reads files only when asked for them."""

    def __init__(self, home: Home, scan: Scan) -> None:
        contours, result = outgoing(scan), scan.result
        assert result
        self.home, self._digests, self._grid = home, scan.series.digests, grid_of_series(scan.series)
        self.sct_files = sorted((home.results / result.folder / SCT).iterdir())
        self.accumulated = Accumulated.of(home, scan)
        self.awaits_dose = bool(result.dose and result.dose.is_pending)
        taken = set[str]()
        self._structures = [
            replace(
                item, name=unique_name(item.name, taken), note="; ".join(filter(None, (item.note, MARKS[item.review])))
            )
            for item in structures_of(contours)
        ]
        self.is_automatic = contours.origin == Origin.ENGINE
        self.origin = f"{ORIGINS[Origin(contours.origin)]} {contours.author}"
        self.approved_by = contours.reviewed_by if contours is scan.series.truth else None
        self.made_at = ((self.approved_by and contours.reviewed_at) or contours.stored_at).astimezone()
        self.label = "Approved" if self.approved_by else label_for(row.code for row in result.findings)
        self._identity = f"{contours.digest} {self.made_at.timestamp()} {result.sct_series_uid}"

    @cached_property
    def cbct(self) -> CtSeries:
        """Return the CBCT, read from the archive."""
        return archived_series(self.home, self._digests)

    @cached_property
    def sct(self) -> CtSeries:
        """Return the synthetic CT, read from the result's folder."""
        return read_series(map(read_file, self.sct_files))

    def structures_on(self, series: CtSeries) -> list[Structure]:
        """Return the structures on the slices of the CBCT or of the synthetic CT."""
        other = self.sct.volume.grid if series is not self.sct else self._grid
        return [on_slices(structure, series.volume.grid, series.planes_mm, other) for structure in self._structures]

    def rtstruct_on(self, series: CtSeries) -> Dataset:
        """Build the RTSTRUCT. A retry gets the same UIDs and so leaves no copy; an approval gets new ones."""
        dataset = build_rtstruct(self.structures_on(series), series, self.label, self.origin, self.is_automatic)
        for keyword in ("SOPInstanceUID", "SeriesInstanceUID"):
            name = f"{keyword} {self._identity} {series.header.series_uid}"
            setattr(dataset, keyword, f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name).int}")
        for prefix in ("InstanceCreation", "Series", "StructureSet"):
            stamp(dataset, prefix, self.made_at)
        if self.approved_by:
            dataset.ApprovalStatus, dataset.ReviewerName = "APPROVED", self.approved_by
            stamp(dataset, "Review", self.made_at)
        return as_implicit(dataset)

    def objects(self, wanted: Container[str]) -> Iterator[Dataset]:
        """Yield the objects that a peer wants, with images before the contours that refer to them."""
        if "cbct" in wanted:
            yield from (as_implicit(read_archived(self.home, digest)) for digest in self._digests)
        if "contours" in wanted:
            yield self.rtstruct_on(self.cbct)
        if "synthetic_ct" in wanted:
            yield from map(read_file, self.sct_files)
            yield self.rtstruct_on(self.sct)
        if "accumulated_dose" in wanted and self.accumulated:
            yield self.accumulated.rtdose()
