"""The Prefect server."""

import uvicorn
from prefect.server.api.server import create_app

from interfraction.settings import Home


def serve_prefect(home: Home) -> None:
    """Run the Prefect server until it is killed."""
    port = home.settings.prefect.port
    uvicorn.run(
        create_app(final=True),
        host=home.settings.prefect.host,
        port=port,
        log_level="warning",
        timeout_graceful_shutdown=2,
    )
