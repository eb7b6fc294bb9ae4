"""The home folder and its one settings file."""

import os
import secrets
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import platformdirs
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict
from pydantic_settings import SettingsError as EnvironmentProblem

from interfraction.errors import SettingsError

LOOPBACK = "127.0.0.1"
SETTINGS_FILE = "settings.toml"

Port = Annotated[int, Field(ge=1, le=65535)]


def _ae_title(title: str) -> str:
    if not (title.strip() and len(title) <= 16 and title.isascii() and title.isprintable() and "\\" not in title):
        raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
    return title


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Node(Section):
    host: str = LOOPBACK
    port: Port = 11112
    ae_title: Annotated[str, AfterValidator(_ae_title)] = "INTERFRACTION"
    quiet_seconds: float = Field(default=3.0, ge=0.1, le=600)
    cbct_models: tuple[Annotated[str, Field(min_length=1)], ...] = (
        "Patient Verification",
        "OBI Cone-beam CT",
        "Halcyon - PVA",
        "RDS - PVA",
        "Acuity Cone-beam CT",
        "Elekta XVI",
    )


class Dashboard(Section):
    port: Port = 8501


class Prefect(Section):
    port: Port = 4200


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="INTERFRACTION_", env_nested_delimiter="__", frozen=True)

    device: Literal["auto", "cpu", "cuda"] = "auto"
    database_url: str | None = None
    node: Node = Node()
    dashboard: Dashboard = Dashboard()
    prefect: Prefect = Prefect()

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, _: type[BaseSettings], **sources: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """The file's values are passed to the constructor, and the environment overrides them."""
        return sources["env_settings"], sources["init_settings"]


class Home:
    """Everything that one installation stores."""

    def __init__(self, path: Path | None = None) -> None:
        chosen = path or os.environ.get("INTERFRACTION_HOME") or platformdirs.user_data_dir("interfraction")
        self.path = Path(chosen).expanduser().resolve()
        self.settings = _read_settings(self.path / SETTINGS_FILE)
        self.inbox = self.path / "inbox"
        self.archive = self.path / "archive"
        self.results = self.path / "results"
        self.protocols = self.path / "protocols"
        self.logs = self.path / "logs"
        self.run = self.path / "run"

    @property
    def database_url(self) -> str:
        return self.settings.database_url or f"sqlite:///{quote(str(self.path / 'database' / 'interfraction.db'))}"

    def create(self) -> "Home":
        """Make the folders, for their owner alone."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.inbox, self.archive, self.results, self.logs, self.run, self.path / "database"):
            folder.mkdir(mode=0o700, exist_ok=True)
        return self

    def object_path(self, digest: str) -> Path:
        """Objects are filed under the hash of their content, so no name or UID reaches the file system."""
        return self.archive / digest[:2] / f"{digest}.dcm"

    def prefect_secret(self) -> str:
        path = self.run / "prefect-secret"
        if not path.exists():
            path.write_text(f"interfraction:{secrets.token_urlsafe(32)}")
        return path.read_text()


def _read_settings(path: Path) -> Settings:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
        if private := [key for key in table if key.startswith("_")]:
            raise SettingsError(f"{path}: {private[0]} is not a setting.")
        return Settings(**table)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
        raise SettingsError(f"Invalid setting in {path} or the environment. {problems}.") from error
    except EnvironmentProblem as error:
        raise SettingsError(f"An INTERFRACTION_ environment variable is invalid: {error}.") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text; save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.") from error
