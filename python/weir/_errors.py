"""What goes wrong, and how it is told."""

import importlib
from typing import Any


class Error(Exception):
    """A failure whose message names the place and the cause."""


class DamageWarning(UserWarning):
    """A part of a recording is damaged, unfinished or absent. All the rest is still read."""


def require(module: str, package: str, debian: str, purpose: str) -> Any:
    """Imports a module that only some uses need."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"{purpose} needs the Python package {package}: "
                    f"`pip install {package}`, or `apt install {debian}`") from error
