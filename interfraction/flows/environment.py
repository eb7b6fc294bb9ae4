"""Prefect's settings. It reads them from the environment when it is imported."""

import os

from interfraction.settings import LOOPBACK, Home


def api_url(home: Home) -> str:
    """Return the address of our Prefect server's API."""
    server = home.settings.prefect.server
    return f"http://{f'[{server}]' if ':' in server else server}:{home.settings.prefect.port}/api"


def configure_prefect(home: Home) -> None:
    """Point Prefect at our own server, with a password and with nothing that calls out. Call before importing it."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    secret = home.prefect_secret()
    if url := home.settings.prefect.database_url:
        os.environ["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = url
    os.environ.update(
        DO_NOT_TRACK="1",
        NO_PROXY="*",
        no_proxy="*",
        PREFECT_HOME=str(home.run / "prefect"),
        PREFECT_API_URL=api_url(home),
        PREFECT_API_AUTH_STRING=secret,
        PREFECT_SERVER_API_AUTH_STRING=secret,
        PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS=f"http://{LOOPBACK}:{home.settings.prefect.port}",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_SERVER_EPHEMERAL_ENABLED="false",
        PREFECT_SERVER_UI_ENABLED="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        PREFECT_LOGGING_LEVEL="WARNING",
        PREFECT_LOGGING_TO_API_ENABLED="false",
        # The reconciler submits again what is lost, so a run need not wait long for a server that is down.
        PREFECT_CLIENT_MAX_RETRIES="1",
        PREFECT_API_REQUEST_TIMEOUT="15",
    )
