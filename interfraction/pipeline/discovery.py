"""A method is one module of a package, and is found by the module's name, so nothing else has to mention it."""

import pkgutil
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from interfraction.errors import InputError


def names_in(package: str) -> list[str]:
    """Return the names of a package's methods, without importing any."""
    spec = find_spec(package)
    assert spec
    return sorted(item.name for item in pkgutil.iter_modules(spec.submodule_search_locations) if item.name[0] != "_")


def engine_in(package: str, name: str, interface: type) -> Any:
    """Return an instance of the one class in a named module that implements an interface, or refuse."""
    if name not in names_in(package):
        raise InputError(f"There is no method {name!r}; the methods are {', '.join(names_in(package))}.")
    module = import_module(f"{package}.{name}")
    classes = {item for item in vars(module).values() if isinstance(item, type) and item.__module__ == module.__name__}
    if len(engines := [item for item in classes if issubclass(item, interface)]) != 1:
        raise InputError(f"{module.__file__} must define one subclass of {interface.__name__}, not {len(engines)}.")
    return engines[0]()
