"""A bundle is a folder with a manifest and one safetensors file for each network. Nothing is unpickled."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save, save_file
from torch import Tensor, nn

from interfraction.errors import InputError

FORMAT = 1
MANIFEST = "manifest.json"


@dataclass(frozen=True, eq=False)
class Bundle:
    """A bundle in memory holds its manifest, and each network's weights by name."""

    path: Path
    manifest: dict[str, Any]
    weights: dict[str, dict[str, Tensor]]

    @property
    def label(self) -> str:
        """Return the name by which each result records the model: its kind, its preset and a hash of its weights."""
        digest = hashlib.sha256(json.dumps(self.manifest["sha256"], sort_keys=True).encode()).hexdigest()
        return f"{self.manifest['kind']}-{self.manifest['preset']}-{digest[:8]}"


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Turn whatever a malformed manifest or weights raise into a refusal."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, RuntimeError, SafetensorError) as error:
        message = f"The bundle {path} is damaged: its manifest and weights do not fit; copy it again."
        raise InputError(message) from error


def read_bundle(path: Path) -> Bundle:
    """Read a bundle, and refuse one that is damaged, altered or from a later release."""
    if not (path / MANIFEST).is_file():
        raise InputError(f"{path} is not a model bundle: it has no {MANIFEST}.")
    with opening(path):
        manifest, weights = json.loads((path / MANIFEST).read_bytes()), {}
        if manifest["format"] > FORMAT:
            raise InputError(
                f"The bundle {path} was written by a later release of Interfraction; install that release."
            )
        for name, digest in manifest["sha256"].items():
            file = path / f"{Path(name).name}.safetensors"
            if not file.is_file() or hashlib.sha256(content := file.read_bytes()).hexdigest() != digest:
                raise InputError(f"The bundle {path} is damaged: {file.name} is missing or altered; copy it again.")
            weights[name] = load(content)
        return Bundle(path, manifest, weights)


def with_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a manifest's table with its lists as tuples, as a frozen design holds them."""
    return {key: tuple(item) if isinstance(item, list) else item for key, item in values.items()}


def require_free(path: Path) -> None:
    """Refuse a path that holds anything, since a trained model is never replaced."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists; give --out a new name.")


def write_bundle(
    path: Path,
    manifest: Mapping[str, Any],
    networks: Mapping[str, nn.Module | Mapping[str, Tensor]],
    extras: Mapping[str, str],
) -> None:
    """Write a bundle whole or not at all. `extras` are text files by name."""
    require_free(path)
    folder, digests = Path(tempfile.mkdtemp(prefix=".", dir=path.parent)), {}
    try:
        for name, network in networks.items():
            tensors = network.state_dict() if isinstance(network, nn.Module) else network
            content = save({key: value.cpu().contiguous() for key, value in tensors.items()})
            (folder / f"{name}.safetensors").write_bytes(content)
            digests[name] = hashlib.sha256(content).hexdigest()
        described = json.dumps({"format": FORMAT, **manifest, "sha256": digests}, indent=1)
        for name, text in {**extras, MANIFEST: described}.items():
            (folder / name).write_text(text)
        folder.chmod(0o755)
        folder.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def save_tensors(tensors: Mapping[str, Tensor], path: Path, key: str, metadata: Any) -> None:
    """Write a safetensors file whole or not at all, with JSON metadata under `key`."""
    partial = path.with_suffix(".partial")
    save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, partial, {key: json.dumps(metadata)})
    partial.replace(path)


def load_tensors(path: Path, key: str) -> tuple[dict[str, Tensor], Any]:
    """Return what `save_tensors` wrote. The tensors are memory-mapped, and read only where they are used."""
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, json.loads(file.metadata()[key])  # noqa: SIM118
