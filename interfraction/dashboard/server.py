"""Starting Streamlit so that it listens on loopback alone and calls nobody."""

from pathlib import Path

from streamlit import net_util
from streamlit.web import bootstrap

from interfraction.settings import LOOPBACK, Home


def serve_dashboard(home: Home) -> None:
    options = {
        "server.address": LOOPBACK,
        "server.port": home.settings.dashboard.port,
        "server.allowedHosts": [LOOPBACK, "localhost"],  # against DNS rebinding
        "server.headless": True,
        "server.fileWatcherType": "none",
        "browser.gatherUsageStats": False,
        "client.showErrorDetails": "none",
        "client.showErrorLinks": False,
        "client.toolbarMode": "minimal",
        "runner.magicEnabled": False,
        "global.developmentMode": False,
        "logger.level": "warning",
        "theme.base": "light",
        "theme.primaryColor": "#1f6feb",
    }
    # A request from a foreign origin would make Streamlit ask the internet for our address; no option stops that.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    bootstrap.load_config_options(options)
    bootstrap.run(str(Path(__file__).with_name("app.py")), False, [], options)
