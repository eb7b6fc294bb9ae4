"""Refusals. Each message says what is wrong and what to do, and names no patient."""

import logging
import traceback
from enum import Enum


class Remedy(Enum):
    """A remedy says what a person can do about a held or failed scan, first for a terminal and then for a page."""

    CHOOSE_PLAN = "Choose one with `interfraction resolve`.", "Choose one on the scan's page."
    SEND_PLAN = "Send it, or choose a plan with `interfraction resolve`.", "Send it, or choose one on the scan's page."
    NAME_ORGAN = "Choose one with --organ ORGAN=NAME, in `contour` or `resolve`.", "Choose one on the scan's page."
    NAME_SITE = "Name one more organ of the right site with --organ ORGAN=NAME.", "Name one more on the scan's page."
    MARK_CBCT = "For this scan alone, use `resolve --cbct`.", "For this scan alone, say so on the scan's page."
    RETRY = "Run it again with `interfraction resolve --retry`.", "Run it again on the scan's page."


def with_remedy(reason: str, remedy: str | None, on_page: bool = False) -> str:
    """Follow a reason with the wording of the remedy that has that name, if there is one."""
    return f"{reason} {Remedy[remedy].value[on_page]}" if remedy else reason


class InterfractionError(Exception):
    """Every error that is shown to a user as one plain message derives from this one."""

    def __init__(self, reason: str, remedy: Remedy | None = None) -> None:
        self.reason, self.remedy = reason, remedy and remedy.name
        super().__init__(with_remedy(reason, self.remedy))


class InputError(InterfractionError):
    """The data is incomplete, damaged, ambiguous or does not belong together."""


class NotDicomError(InputError):
    """A file is something other than a DICOM object, such as a README."""


class SettingsError(InterfractionError):
    """The settings file or an environment override is invalid."""


class ServiceError(InterfractionError):
    """A service cannot start or cannot be reached."""


class PortTakenError(ServiceError):
    """Something already listens on a port."""


class PeerError(ServiceError):
    """Another DICOM node cannot be reached, or broke off."""


class PeerRefusalError(PeerError):
    """Another DICOM node is there, and has refused one request."""


def log_fault(logger: logging.Logger, doing: str, error: BaseException) -> None:
    """Log an unexpected error's type and place. Its message is left out, since it may quote a patient's data."""
    cause = f" ({error.strerror})" if isinstance(error, OSError) else ""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("%s failed with %s%s:\n%s", doing, type(error).__name__, cause, frames)
