"""A call in a file, for `interop check --replay`.

The file is two pickles of plain data: a header, which names the function, and the arguments.
The function is imported again, so a replay shows whether it has been mended.
"""

from __future__ import annotations

import io
import pickle
import re
import sys
from pathlib import Path
from typing import Any

from interop.tree import flatten, unflatten
from interop_conformance.errors import UsageError, describe_error
from interop_conformance.subjects import name_in
from interop_conformance.targets import functions_in, load_module
from interop_conformance.watching.calls import Call, Operand
from interop_conformance.watching.watcher import load_watcher

FORMAT_VERSION = 1


class Unsavable(Exception):
    """The message says why."""


def save_call(call: Call, name: str, folder: Path) -> Path:
    function = call.function
    homes = (function.module, getattr(function.fn, "__module__", ""))
    target = next(filter(None, (name_in(home, function.fn) for home in homes)), None)
    if target is None:
        raise Unsavable(f"define {function.name} at the top level of a module or script")
    header = {
        "format_version": FORMAT_VERSION,
        "target": target,
        "script": getattr(sys.modules["__main__"], "__file__", None),
        "engine": function.engine,
        "caller": call.caller,
        "number": call.number,
        "notes": call.notes,
    }
    operands = {index: operand._asdict() for index, operand in call.operands.items()}
    try:
        content = pickle.dumps((unflatten(call.structure, call.leaves), operands))
    except Exception as error:
        raise Unsavable(f"an argument cannot be pickled ({error})") from None
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / re.sub(r"[^\w.-]+", "_", f"{name}-{function.engine}-{call.number}.call")[-200:]
    file.write_bytes(pickle.dumps(header) + content)
    return file


def load_call(file: Path) -> Call:
    try:
        stream = io.BytesIO(file.read_bytes())
        header = pickle.load(stream)
        if header["format_version"] > FORMAT_VERSION:
            raise UsageError(f"a later release saved {file}: upgrade interop")
        (fn,) = functions_in(header["target"]).values()
        tree, fields = _Unpickler(stream, header["script"]).load()
    except UsageError:
        raise
    except Exception as error:
        why = describe_error(error)
        raise UsageError(f"cannot replay {file}: give a file that --save wrote ({why})") from None
    leaves, structure = flatten(tree)
    operands = {index: Operand(**operand) for index, operand in fields.items()}
    function = load_watcher(header["engine"]).function(fn)
    if function is None:
        raise UsageError(f"cannot replay {file}: {header['target']} has no rule any more")
    facts = header["caller"], header["number"], header["notes"]
    return Call(function, structure, leaves, operands, *facts)


class _Unpickler(pickle.Unpickler):
    """What was `__main__` when the call was saved is another module now."""

    def __init__(self, stream: io.BytesIO, script: str | None) -> None:
        super().__init__(stream)
        self.script = script

    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__" and self.script:
            module = load_module(self.script).__name__
        return super().find_class(module, name)
