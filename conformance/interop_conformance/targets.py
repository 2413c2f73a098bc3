"""Finds the functions that a target names: `module`, `file.py`, or either with `:name`."""

from __future__ import annotations

import ast
import dataclasses
import functools
import importlib
import importlib.util
import sys
import zlib
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from interop import Primitive
from interop.adapter import primitives_in
from interop_conformance.entries import Entry
from interop_conformance.errors import UsageError, describe_error
from interop_conformance.subjects import Subject, members, subject_of

LIBRARY = "interop.rules"


def installed_targets() -> list[str]:
    """The rule modules that installed packages name in the entry-point group `interop.rules`."""
    points = sorted(entry_points(group="interop.rules"), key=lambda point: point.name)
    return list(
        dict.fromkeys(point.module + f":{point.attr}" * bool(point.attr) for point in points)
    )


def list_functions(
    targets: Sequence[str], engines: Sequence[str], keyword: str = "", arguments: Sequence[str] = ()
) -> list[Entry]:
    """An entry, with no example yet, for each function whose name holds `keyword`."""
    entries: dict[str, Entry] = {}
    seen: set[int] = set()
    options = tuple(f"--arg={argument}" for argument in arguments)
    for target in targets:
        home, found = _split(target)[0], functions_in(target)
        if not found:
            raise UsageError(
                f"{target} has nothing to check: it holds no public interop.primitive and no "
                "interop_conformance.glue"
            )
        for name, fn in found.items():
            subject = subject_of(fn, engines)
            if keyword in name and id(fn) not in seen and subject.engine in (None, *engines):
                seen.add(id(fn))
                unique = f"{home}:{name}" if name in entries else name
                words = (f"{home}:{name}", *options)
                entries[unique] = Entry(
                    unique, subject.location, target=words, engine=subject.engine
                )
    if not entries:
        named = f"has {keyword!r} in its name and " * bool(keyword)
        raise UsageError(
            f"nothing to check: no function in {', '.join(targets)} {named}runs on "
            + " or ".join(engines)
        )
    return list(entries.values())


def load_subject(entry: Entry, engines: Sequence[str]) -> Subject:
    (fn,) = functions_in(entry.target[0]).values()
    return dataclasses.replace(subject_of(fn, engines), name=entry.name)


def parse_argument(text: str) -> Any:
    """The value of `--arg`: a `.npy` file, or a Python literal, of which a list is an array."""
    try:
        if text.endswith(".npy"):
            return np.load(text, allow_pickle=False)
        value = ast.literal_eval(text.strip())
        return np.array(value) if isinstance(value, list) else value
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        why = f" ({error})" * text.endswith(".npy")
        raise UsageError(
            f"cannot read --arg {text}: give a .npy file or a literal such as [0.5, 1.0]{why}"
        ) from None


def _split(target: str) -> tuple[str, str | None]:
    home, colon, name = target.rpartition(":")
    # The colon of a Windows drive is followed by a path.
    is_name = colon and all(part.isidentifier() for part in name.split("."))
    # pytest writes two colons.
    return (home.removesuffix(":"), name) if is_name else (target, None)


@functools.cache
def functions_in(target: str) -> dict[str, Any]:
    home, name = _split(target)
    if name is not None:
        try:
            found = functools.reduce(getattr, name.split("."), load_module(home))
            if callable(found) or isinstance(found, Subject):
                return {name: found}
        except AttributeError:
            pass
    public = _load(home)[1]
    if name is not None and name not in public:
        raise UsageError(f"{home} has no function {name}: it holds {sorted(public) or 'none'}")
    return public if name is None else {name: public[name]}


def load_module(home: str) -> ModuleType:
    return _load(home)[0]


@functools.cache
def _load(home: str) -> tuple[ModuleType, dict[str, Primitive[..., Any] | Subject]]:
    try:
        is_path = home.endswith(".py") or "/" in home or "\\" in home
        module = _import_path(Path(home)) if is_path else importlib.import_module(home)
        primitives = primitives_in(module)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {home}: {_why_not(home, error)}") from None
    inside = [m for n, m in sys.modules.items() if n.startswith(f"{module.__name__}.")]
    glue = {
        name: value
        for source in (*inside, module)
        for name, value in getattr(source, "__dict__", {}).items()
        if type(value) is Subject and not name.startswith("_")
    }
    public = [m for m in inside if m and "._" not in m.__name__.removeprefix(module.__name__)]
    methods = {
        name: value
        for source in (*public, module)
        for name, value in members(source)
        if isinstance(value, Primitive) and "." in name and _is_public(source, name)
    }
    return module, {**primitives, **methods, **glue}


def _is_public(module: ModuleType, method: str) -> bool:
    """Whether its class is. The method itself may be `__call__`, or serve a public one."""
    owner = method.partition(".")[0]
    if hasattr(module, "__all__"):
        return owner in module.__all__
    return not owner.startswith("_")


def _why_not(home: str, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{home}.".startswith(f"{error.name}."):
        return (
            f"there is no module {error.name}. A target is a module, a package or a .py file; name "
            "one function as MODULE:NAME, or one of the library's with -k NAME"
        )
    return describe_error(error)


def _import_path(path: Path) -> ModuleType:
    """Import a file as Python would run it: beside its neighbours, and within its package."""
    file = (path / "__init__.py" if path.is_dir() else path).resolve()
    if not file.is_file():
        why = "there is no such Python file or package"
        if path.is_dir():
            why = f"it has no __init__.py, so name its files, as in {path / '*.py'}"
        raise UsageError(f"cannot import {path}: {why}")
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").is_file() and root != root.parent:
        root, parts = root.parent, [root.name, *parts]
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    if all(part.isidentifier() for part in parts) and _origin(".".join(parts)) == file:
        return importlib.import_module(".".join(parts))
    # Its name is taken, or is none that Python can import.
    name = f"_interop_target_{zlib.crc32(bytes(file)):x}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise UsageError(f"cannot import {path}: it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _origin(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None
