"""What goes wrong, and how it is told."""

import importlib
from typing import Any


class Error(Exception):
    """A failure whose message names the place and the cause."""


class NotARecording(Error):
    """A file is of another kind, such as a capture."""


class DamageWarning(UserWarning):
    """A part of a recording is damaged, unfinished or absent. All the rest is still read."""


class QualityWarning(UserWarning):
    """All of the input was read, but it shows a loss while it was taken, or a doubt about its format."""


def require(module: str, package: str, debian: str | None, purpose: str) -> Any:
    """Imports a module that only some uses need. `debian` is its Debian package, if there is one."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"{purpose} needs the Python package {package}: `pip install {package}`"
                    + (f", or `apt install {debian}`" if debian else "")) from error
