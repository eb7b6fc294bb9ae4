"""Approving a version of a scan's contours, deciding what follows, and exporting."""

import tempfile
from functools import partial
from pathlib import Path
from shutil import make_archive
from typing import Any

import streamlit as st

from interfraction.clinic.assessment.checks import gap_key
from interfraction.clinic.export import queue
from interfraction.clinic.export.folder import export_folder
from interfraction.clinic.findings import gaps_of, has_finding, needing_attention
from interfraction.clinic.lookup import find_scan
from interfraction.clinic.review import correcting, reviewing
from interfraction.clinic.worklist import Priority, View, worklist
from interfraction.dashboard.actions import button, download, user
from interfraction.dashboard.common import address_of, notice, remark, table
from interfraction.dashboard.store import database, protocols
from interfraction.db.access_models import Access
from interfraction.db.models import Choice, Scan
from interfraction.errors import InputError
from interfraction.qa.findings import Code
from interfraction.reports.tables import decision_words, place_of, words_of


class Review:
    """This is one drawing of the panel. Its actions carry the revision that the person opened."""

    def __init__(self, scan: Scan, kept: dict[str, Any], may_review: bool) -> None:
        assert scan.result
        self.scan, self.result, self.scan_id, self.kept = scan, scan.result, scan.id, kept
        self.may_review, revision = may_review, reviewing.revision_of(scan)
        self.seen = kept.setdefault("seen", revision)
        self.versions = {v.number: v for v in reviewing.versions_of(scan) if v.is_approved or not v.is_superseded}
        self.remarks = kept.setdefault("remarks", {})
        for number in self.versions.keys() - self.remarks.keys():
            self.remarks[number] = reviewing.remark_on(self.versions[number], scan, protocols())
        if kept.get("version") not in self.versions:
            kept["version"] = self._likeliest()
        self.version = self.versions[kept["version"]]
        with st.container():
            if self.seen != revision:
                notice("△ Someone or something has changed this scan since you opened it.", "doubt")
                st.button("Show it as it is now", on_click=self._start_afresh)

    def _likeliest(self) -> int:
        """The latest word. A set from outside counts only if it is an edit: linacs send the plan's contours too."""
        worthy = [
            (version.contours.reviewed_at or version.contours.stored_at, number)
            for number, version in self.versions.items()
            if version.is_approved or self.remarks[number].is_edit
        ]
        return (
            max(worthy)[1]
            if worthy
            else next(n for n, v in self.versions.items() if v.contours is self.result.automatic)
        )

    def _start_afresh(self) -> None:
        for key in ("seen", "version"):
            self.kept.pop(key, None)

    def _typed(self, field: str) -> Any:
        return st.session_state.get(self._key(field))

    def _key(self, field: str) -> str:
        return f"{field}-{self.scan_id}"

    def show(self) -> None:
        """Draw the choice of version, the approval and decision in force, and the form that changes them."""
        truth = self.scan.series.truth
        with st.container():
            if len(self.versions) > 1:
                self._choose_version()
            lines = [f"Approved by {truth.reviewed_by} on {words_of(truth.reviewed_at)}."] if truth else []
            for decision in self.scan.decisions[::-1]:
                lines.append(f"Decision by {decision.decided_by}: {decision_words(decision)}. {decision.note}")
            if lines:
                notice("\n".join(lines))
        if self.may_review:
            self._gaps()
            self._form()

    def show_exports(self) -> None:
        """Draw the export buttons, and where the scan has gone."""
        if self.may_review:
            self._exports()
        if self.scan.exports:
            sent = (
                (place_of(d), "Yes" if d.approved else "No", d.state.capitalize(), d.reason or d.sent_at)
                for d in self.scan.exports
            )
            table(("Exported to", "Approved", "State", ""), sent)

    def _choose_version(self) -> None:
        labels = {
            number: f"Version {number}: {version.contours.label}, {version.contours.author}"
            + " (approved)" * version.is_approved
            for number, version in self.versions.items()
        }
        key, numbers = self._key(f"version-{self.version.number}"), list(labels)
        st.selectbox(
            "Contours shown",
            numbers,
            numbers.index(self.version.number),
            labels.__getitem__,
            key=key,
            on_change=lambda: self.kept.update(version=st.session_state[key]),
            disabled=self.has_unsaved_edits,
            label_visibility="collapsed",
        )
        if words := self.remarks[self.version.number].words:
            remark(words)

    @property
    def has_unsaved_edits(self) -> bool:
        """Say whether the viewer holds brush strokes that are not saved."""
        return bool(st.session_state.get("viewer", {}).get("unsaved"))

    def _gaps(self) -> None:
        gaps = {gap_key(row): row.message for row in gaps_of(self.result) if row.code != Code.NOT_ASSESSED}
        accepted = sorted(self.scan.plan.course.accepted or ()) if self.scan.plan else []
        if gaps or accepted:
            with st.expander("Accept what cannot be checked in this course"):
                for field, label, options in (
                    ("gaps", "Accept for this course", gaps),
                    ("accepted", "Check again", {key: key for key in accepted}),
                ):
                    if options:
                        st.multiselect(
                            label,
                            list(options),
                            format_func=options.__getitem__,
                            key=self._key(field),
                            label_visibility="collapsed",
                            placeholder="Choose",
                        )
                        button(label, Access.REVIEWER, partial(self._accept, field))

    def _accept(self, field: str, by: str) -> str:
        if not self._typed(field):
            raise InputError("Choose what to accept, or to check again, first.")
        reviewing.accept_gaps(database(), self.scan_id, by, self._typed(field), field == "gaps")
        st.session_state[self._key(field)] = []
        return "Every scan of the course has been assessed again."

    def _form(self) -> None:
        is_normal = not needing_attention(self.result) and not gaps_of(self.result)
        names = [row.name for row in self.version.contours.contours if row.loop_sizes]
        with st.container(horizontal=True):
            st.multiselect("Reject", names, key=self._key("rejected"), placeholder="None: all are accepted")
            st.selectbox(
                "Decision",
                list(Choice),
                0 if is_normal else None,
                str.capitalize,
                key=self._key("choice"),
                placeholder="Choose",
            )
        st.text_input(
            "Note",
            key=self._key("note"),
            placeholder="Note",
            label_visibility="collapsed",
            max_chars=reviewing.LONGEST_NOTE,
        )
        with st.container(horizontal=True):
            for label, then_next in (("Approve and next", True), ("Approve", False)):
                action = partial(self._approve, then_next)
                button(
                    label,
                    Access.REVIEWER,
                    action,
                    type="primary" if then_next else "secondary",
                    disabled=self.has_unsaved_edits,
                )
            button("Decide only", Access.REVIEWER, self._decide, help="Records the decision, and approves nothing.")
            if self.scan.series.truth:
                button("Withdraw", Access.REVIEWER, self._withdraw, help="Takes the approval back.")

    def _exports(self) -> None:
        peers = [name for name, peer in database().home.settings.peers.items() if peer.port]
        if has_finding(self.result, Code.RECALCULATE):
            notice("▲ The dose needs recalculating. Export the synthetic CT to the planning system:", "bad")
        what = "approved" if self.scan.series.truth else "unapproved automatic"
        with st.container(horizontal=True, vertical_alignment="center"):
            if peers:
                st.selectbox("Peer", peers, key=self._key("peer"), label_visibility="collapsed", width=140)
                button("Export", Access.REVIEWER, self._export)
            download("Download DICOM", "fraction.zip", partial(_zipped, self.scan_id, user().name), self.scan)
        remark(
            f"An export holds the {what} contours and the synthetic CT. "
            "For a large correction, edit them in the planning system and send them back."
        )

    def _decision(self) -> tuple[Choice, str]:
        if not self._typed("choice"):
            raise InputError("Choose a decision first.")
        return self._typed("choice"), self._typed("note")

    def _approve(self, then_next: bool, by: str) -> str:
        if self.has_unsaved_edits:
            raise InputError("Save or discard the corrections first.")
        answers: dict[str, Any] = {"rejected": self._typed("rejected"), "decision": self._decision(), "seen": self.seen}
        reviewing.approve(database(), self.scan_id, by, self.version.number, **answers)
        st.session_state[self._key("rejected")] = []
        self._start_afresh()
        with database().read() as session:
            if find_scan(session, self.scan_id).decision is None:
                return "Approved. The approved contours give a new finding, so the scan needs another decision."
        if not then_next:
            return "Approved."
        with database().read() as session:
            ready = (Priority.ACTION, Priority.WARNING, Priority.INCOMPLETE, Priority.WITHIN_LEVELS)
            waiting = [item for item in worklist(session, View.OPEN) if item.priority in ready]
        st.session_state["go to"] = address_of(waiting[0]) if waiting else "/"
        return "The last scan is approved." + " This is the next." * bool(waiting)

    def _decide(self, by: str) -> str:
        reviewing.decide(database(), self.scan_id, by, *self._decision(), self.seen)
        self.kept.pop("seen", None)
        return "The decision is recorded."

    def _withdraw(self, by: str) -> str:
        holders = reviewing.withdraw(database(), self.scan_id, by, self.seen)
        self._start_afresh()
        return f"The approval is withdrawn.{_recall(holders)}"

    def correct(self, number: int, edits: dict[str, dict[str, Any]], by: str) -> str:
        """Save the viewer's strokes as a new version, and say what follows."""
        by_slice = {name: {int(key): loops for key, loops in slices.items()} for name, slices in edits.items()}
        holders = correcting.correct(database(), self.scan_id, by, number, by_slice, self.seen)
        self._start_afresh()
        return f"The correction is saved as a new version, which needs approval.{_recall(holders)}"

    def _export(self, by: str) -> str:
        database().home.settings.callable_peer(peer := self._typed("peer"))
        with reviewing.changing(database(), self.scan_id, self.seen) as (session, scan):
            if queue.outgoing(scan).id != self.version.contours.id:
                raise InputError("The version shown is not the one that would go. Approve it first.")
            queue.queue_export(session, scan, peer, by)
        return f"Queued for {peer}."


def _recall(holders: list[str]) -> str:
    return f" The approved contours have already gone to {', '.join(holders)}; replace them there." if holders else ""


def _zipped(scan_id: int, by: str) -> bytes:
    with tempfile.TemporaryDirectory(dir=database().home.run) as scratch:
        export_folder(database(), scan_id, out := Path(scratch) / "download", ["dicom"], by)
        return Path(make_archive(str(out), "zip", out)).read_bytes()
