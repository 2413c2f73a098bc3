"""Which versions of an engine its adapter supports, and what to say when it cannot be used.

The versions are those of the engine's extra, in the metadata of the adapter's distribution.
"""

from __future__ import annotations

import functools
import operator
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_BOUNDS = {">=": operator.ge, "<": operator.lt}


class UnusableEngineError(ImportError):
    """An engine is installed, and is too old, too new or broken."""


@functools.cache
def adapters() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="interop.engines")}


def require_engine(name: str) -> None:
    """An ImportError if the engine `name` is missing or of an unsupported version.

    It imports no engine.
    """
    from importlib.util import find_spec

    if not find_spec(name):
        raise ModuleNotFoundError(
            f"{name} is not installed. Install the extra rule-interop[{name}]: "
            f'in a checkout of interop, pip install ".[{name}]"',
            name=name,
        )
    requirement, found = _requirement(name), _release(_version(name))
    for sign, bound in re.findall(r"(>=|<) *([\d.]+)", requirement):
        if found and not _BOUNDS[sign](found, _release(bound)):
            raise UnusableEngineError(
                f"{name} {_version(name)} is installed, and interop supports {requirement}. "
                f'To use {name} with it, pip install "{requirement}".',
                name=name,
            )


@contextmanager
def importing_engine(name: str) -> Iterator[None]:
    """For an adapter's imports: `require_engine`, and one ImportError for whatever else fails."""
    require_engine(name)
    try:
        yield
    except UnusableEngineError:
        raise
    except Exception as error:
        raise UnusableEngineError(
            f"{name} {_version(name)} is installed, and interop supports {_requirement(name)}, but "
            f"its adapter cannot be loaded ({type(error).__name__}: {error}). If `import {name}` "
            "fails too, install it again. If not, upgrade interop, or use an older release of "
            f"{name}.",
            name=name,
        ) from error


def _requirement(name: str) -> str:
    """Such as "jax>=0.6"; only the name if the adapter's distribution does not say."""
    distribution = adapters()[name].dist if name in adapters() else None
    for line in (distribution and distribution.requires) or ():
        requirement = line.partition(";")[0].strip()
        if re.match(rf"{re.escape(name)}(?![\w.-])", requirement):
            return requirement
    return name


def _version(name: str) -> str:
    """That of the imported module, which a checkout on the path may put before an installed one."""
    from importlib import metadata

    try:
        return str(getattr(sys.modules.get(name), "__version__", None) or metadata.version(name))
    except metadata.PackageNotFoundError:
        return "of an unknown version"


def _release(version: str) -> tuple[int, ...]:
    """The leading numbers, so that a nightly or a vendor's build counts as its release."""
    match = re.match(r"\d+(\.\d+)*", version)
    return (*map(int, match[0].split(".")), 0, 0)[:3] if match else ()
