"""The structures of XLA's foreign function interface that the handler uses, as NumPy dtypes.

Each lists the fields of its namesake in `xla/ffi/api/c_api.h`, up to the last that is needed.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np

STRUCTS: dict[str, np.dtype[Any]] = {}
CONSTANTS = {
    "XLA_FFI_API_MAJOR": 0,
    "XLA_FFI_Extension_Metadata": 1,
    "XLA_FFI_Error_Code_INTERNAL": 13,
}
MAJOR, METADATA, INTERNAL = CONSTANTS.values()

WORD, INT = np.dtype(np.int64), np.dtype(np.int32)  # A pointer or a size; an int or an enum.
_HEAD = {"struct_size": WORD, "extension_start": WORD}


def _struct(name: str, /, **fields: np.dtype[Any]) -> np.dtype[Any]:
    STRUCTS[f"XLA_FFI_{name}"] = struct = np.dtype(list(fields.items()), align=True)
    return struct


Extension = _struct("Extension_Base", struct_size=WORD, type=INT, next=WORD)
Version = _struct("Api_Version", **_HEAD, major_version=INT, minor_version=INT)
Metadata = _struct("Metadata", struct_size=WORD, api_version=Version)
MetadataExtension = _struct("Metadata_Extension", extension_base=Extension, metadata=WORD)

Buffer = _struct("Buffer", **_HEAD, dtype=INT, data=WORD)
Array = _struct("Array", dtype=INT, size=WORD, data=WORD)
CallFrame = _struct(
    "CallFrame",
    **_HEAD,
    api=WORD,
    ctx=WORD,
    stage=INT,
    args=_struct("Args", **_HEAD, size=WORD, types=WORD, args=WORD),
    rets=_struct("Rets", **_HEAD, size=WORD, types=WORD, rets=WORD),
    attrs=_struct("Attrs", **_HEAD, size=WORD, types=WORD, names=WORD, attrs=WORD),
)

CreateError = _struct("Error_Create_Args", **_HEAD, message=WORD, errc=INT)
DestroyError = _struct("Error_Destroy_Args", **_HEAD, error=WORD)
Schedule = _struct("ThreadPool_Schedule_Args", **_HEAD, ctx=WORD, task=WORD, data=WORD)
CountThreads = _struct("ThreadPool_NumThreads_Args", **_HEAD, ctx=WORD, num_threads=WORD)
_FUNCTIONS = """
    Error_Create Error_GetMessage Error_Destroy Handler_Register Stream_Get Type_Register
    ExecutionContext_Get State_Set State_Get DeviceMemory_Allocate DeviceMemory_Free
    ThreadPool_Schedule ThreadPool_NumThreads
"""
Api = _struct(
    "Api",
    **_HEAD,
    api_version=Version,
    internal_api=WORD,
    **{f"XLA_FFI_{name}": WORD for name in _FUNCTIONS.split()},
)


_OTHER_NAMES = {
    "XLA_FFI_InternalExtension": "XLA_FFI_Extension_Base",
    "XLA_FFI_Error_GetDetails": "XLA_FFI_Error_GetMessage",
    "XLA_FFI_InvokeContext": "XLA_FFI_ExecutionContext",
    "XLA_FFI_TypeId_Register": "XLA_FFI_Type_Register",
}
"""What other releases call the same things."""


def shipped_header() -> str:
    """Without its comments, and with the names that are used here."""
    path = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    text = re.sub(r"//.*", "", path.read_text(encoding="utf-8")) if path.exists() else ""
    return re.sub("|".join(_OTHER_NAMES), lambda found: _OTHER_NAMES[found[0]], text)


def constant(header: str, name: str) -> int | None:
    found = re.search(rf"\b{name} (?:= )?(\d+)", header)
    return int(found[1]) if found else None


def misfit(header: str) -> str | None:
    """The name of something that `header` declares otherwise than this module does."""
    types = {"size_t": WORD, "int64_t": WORD, "int": INT, **STRUCTS}
    types |= dict.fromkeys(re.findall(r"typedef enum {[^}]*} (\w+);", header), INT)
    header = re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\)", r"\1* \1", header)
    declared = {
        name: [
            (field, WORD if "*" in kind else types.get(kind))
            for kind, field in re.findall(r"\s*([^;]*?)\s*(\w+);", body)
        ]
        for name, body in re.findall(r"struct (\w+) {([^}]*)}", header)
    }
    members = [struct[field] for struct in STRUCTS.values() for field in struct.names or ()]
    for name, struct in STRUCTS.items():
        fields, theirs = (
            [(field, struct[field]) for field in struct.names or ()],
            declared.get(name, []),
        )
        # The size of one that lies inside another moves the fields after it.
        if fields != (theirs if struct in members else theirs[: len(fields)]):
            return name
    return next((name for name in CONSTANTS if constant(header, name) != CONSTANTS[name]), None)
