"""TLS, in which both sides show a certificate."""

import ssl

from interfraction.errors import SettingsError
from interfraction.settings import Home


def tls_context(home: Home, as_server: bool) -> ssl.SSLContext:
    """Load our certificate, and require one from the other side that we trust."""
    files = home.settings.tls
    assert files
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if as_server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
    try:
        context.load_verify_locations(home.path / files.trusted)
    except OSError as error:
        raise SettingsError(f"tls.trusted is not a readable PEM file of certificates: {error.strerror}.") from error
    try:
        # With no password given, OpenSSL would wait for one on a terminal.
        context.load_cert_chain(home.path / files.certificate, home.path / files.key, password="")
    except OSError as error:
        raise SettingsError(
            f"tls.certificate and tls.key are not a readable PEM pair with no password: {error.strerror}."
        ) from error
    return context
