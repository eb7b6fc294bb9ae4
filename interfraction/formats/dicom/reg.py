"""The treatment match is read from a Spatial Registration object (REG)."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from pydicom import Dataset

from interfraction.errors import InputError
from interfraction.formats.dicom.files import parsing
from interfraction.formats.dicom.header import Identity, read_header, referenced_uids, text
from interfraction.imaging.grid import Array


@dataclass(frozen=True)
class RegisteredFrame:
    """A registered frame is one frame of reference in a REG, with its matrix and the images that it lists."""

    frame_uid: str
    matrix: tuple[float, ...]  # row-major, into the registration's own frame
    image_uids: tuple[str, ...]
    comment: str


@dataclass(frozen=True)
class Reg:
    """A REG places several frames of reference in a common one."""

    uid: str
    identity: Identity
    made_at: datetime | None
    frames: tuple[RegisteredFrame, ...]

    def links(self, frame_uid: str, other_uid: str) -> bool:
        """Tell whether the REG holds both frames of reference."""
        return {frame_uid, other_uid} <= {frame.frame_uid for frame in self.frames}

    def images_in(self, frame_uid: str) -> set[str]:
        """Return the UIDs of the images that the REG lists in a frame of reference."""
        return {image for frame in self.frames if frame.frame_uid == frame_uid for image in frame.image_uids}

    def treatment_match(self, patient: Identity, scan_frame: str, image_uids: Set[str], plan_frame: str) -> Array:
        """Return the matrix from a scan into its plan. Refuse a scan that lacks slices which the REG lists."""
        self.identity.require_same(patient, "The REG", "the scan")
        listed = self.images_in(scan_frame)
        if listed & image_uids and (absent := listed - image_uids):
            raise InputError(
                f"{len(absent)} of the {len(listed)} slices that the REG lists are missing; send the series again."
            )
        return np.linalg.inv(self._into_own_frame(plan_frame)) @ self._into_own_frame(scan_frame)

    def _into_own_frame(self, frame_uid: str) -> Array:
        results = [frame for frame in self.frames if frame.frame_uid == frame_uid]
        # XVI lists its clip-box and mask results too; the couch moved by the one marked Correction.
        results = [frame for frame in results if frame.comment.casefold() == "correction"] or results
        if len({frame.matrix for frame in results}) > 1:
            raise InputError("The REG holds several matches and marks none as the correction; export the one applied.")
        matrix = np.reshape(results[0].matrix, (4, 4))
        rotation = matrix[:3, :3]
        rigid = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) and np.linalg.det(rotation) > 0
        if not (rigid and np.allclose(matrix[3], (0, 0, 0, 1))):
            raise InputError("The REG's matrix is not a rigid move; export the treatment match again.")
        return matrix


def read_reg(dataset: Dataset) -> Reg:
    """Read a Spatial Registration object, multiplying out each sequence of matrices."""
    with parsing("The REG"):
        frames = []
        for item in dataset.RegistrationSequence:
            for result in item.MatrixRegistrationSequence:
                matrix = np.eye(4)
                for step in result.MatrixSequence:
                    matrix = np.array(step.FrameOfReferenceTransformationMatrix, float).reshape(4, 4) @ matrix
                if not (np.abs(matrix) < 1e4).all():
                    raise InputError("The REG's matrix is impossible; export the treatment match again.")
                values, images = tuple(matrix.ravel().tolist()), referenced_uids(item, "ReferencedImageSequence")
                comment = text(result, "FrameOfReferenceTransformationComment")
                frames.append(RegisteredFrame(text(item, "FrameOfReferenceUID"), values, images, comment))
        own_uid = text(dataset, "FrameOfReferenceUID")
        if own_uid and own_uid not in {frame.frame_uid for frame in frames}:
            frames.append(RegisteredFrame(own_uid, tuple(np.eye(4).ravel().tolist()), (), ""))
        header = read_header(dataset)
        return Reg(header.uid, header.identity, header.made_at, tuple(frames))


def choose_reg(regs: Iterable[Reg], scan_frame_uid: str, scan_image_uids: Set[str], plan_frame_uid: str) -> Reg | None:
    """Return the latest REG between a scan and a plan, preferring the scan's own: a session's scans share a frame."""
    if scan_frame_uid == plan_frame_uid:
        return None

    def rank(reg: Reg) -> tuple[bool, datetime, str]:
        return bool(reg.images_in(scan_frame_uid) & scan_image_uids), reg.made_at or datetime.min, reg.uid

    return max((reg for reg in regs if reg.links(scan_frame_uid, plan_frame_uid)), key=rank, default=None)
