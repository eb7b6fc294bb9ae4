"""Refusals. Each message says what is wrong and what to do, and names no patient."""

import logging
import traceback


class InterfractionError(Exception):
    """Root of every error that is shown to a user as one plain message."""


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
