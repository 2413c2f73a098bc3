"""The one function that XLA calls. It runs a kernel's loop over slices of the rows, with no GIL.

If the loop fails in any way, Python repeats the whole call as the callback would. That raises the
exception, or gives the NaN of `nan_on=`.
"""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import numba
import numpy as np
from numba import int32, int64, types

from interop_jax._native import _xla as xla
from interop_jax._native._memory import at, c_function, call, fetch_add, stack, view, words
from interop_jax._subnormals import usual_environment


def _record(names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in names.split()])


Plan = _record("loop context auxdata steps sizes size_count parts part_count rows slice repeat")
"""NumPy's strided loop with its arguments; the rows in all and in a slice; Python's function."""
Part = _record("buffer step size room convert")
"""An array of the loop: which of XLA's it is, and the bytes from row to row. If its dtype is to be
converted, the elements in a row, their bytes as the loop has them, and the function."""
_Job = _record("taken finished holders slices failed plan buffers operands")
_TAKEN, _FINISHED, _HOLDERS = 0, 8, 16  # The offsets of its counters.

KEY = int.from_bytes(os.urandom(7))
"""A program holds this beside its plan's address, which means nothing in another process."""
_WORTH_THREADS = 100_000  # In nanoseconds: several times what it takes to wake one.

_ENVIRONMENT, _ENVIRONMENT_WORDS = ctypes.addressof(usual_environment), len(usual_environment)
_INTERPRETER = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyInterpreterState_Get", ctypes.pythonapi))()
_PART_BYTES, _JOB_BYTES = Part.itemsize, _Job.itemsize
_ARGUMENT_WORDS = xla.Schedule.itemsize // 8

_malloc, _free = c_function("malloc", 1), c_function("free", 1, types.void)
_fegetenv, _fesetenv = c_function("fegetenv", 1, int32), c_function("fesetenv", 1, int32)
_clock_gettime, _sched_yield = (
    c_function("clock_gettime", 2, int32),
    c_function("sched_yield", 0, int32),
)
_thread_state = c_function("PyGILState_GetThisThreadState", 0)
_new_thread_state = c_function("PyThreadState_New", 1)
_take_gil, _release_gil = (
    c_function("PyGILState_Ensure", 0, int32),
    c_function("PyGILState_Release", 1, types.void),
)
_set_error, _clear_error = (
    c_function("PyErr_SetObject", 2, types.void),
    c_function("PyErr_Clear", 0, types.void),
)

_inner = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


@numba.cfunc(int64(int64, int64))
def _find_error(kind: int, error: int) -> int:
    """Which word of a thread's state holds its exception. Python reads that only with the GIL."""
    _set_error(kind, error)
    index = 0
    while (
        index < 24
        and words(_thread_state())[index] != kind
        and words(_thread_state())[index] != error
    ):
        index += 1
    _clear_error()
    return index if index < 24 else -1


_probe = LookupError()
ERROR_WORD = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 3)(_find_error.address)(
    id(LookupError), id(_probe)
)


@functools.cache
def converter(source: np.dtype[Any], target: np.dtype[Any]) -> Any:
    """XLA's own conversions flush subnormal numbers, and without x64 it has no float64.

    The function gives 1 if an integer does not fit.
    """
    are_integers = source.kind in "iu" and target.kind in "iu"

    @numba.cfunc(int64(int64, int64, int64))
    def convert(old: int, new: int, count: int) -> int:
        for index in range(count):
            view(new, index, (), target)[()] = view(old, index, (), source)[()]
            if (
                are_integers
                and view(new, index, (), target)[()] != view(old, index, (), source)[()]
            ):
                return 1
        return 0

    return convert


@_inner
def _run_slice(job: Any, start: int) -> bool:
    """Whether the loop failed on the rows from `start`."""
    plan = at(job.plan, Plan)
    rows = min(plan.slice, plan.rows - start)
    data, sizes, flushing = (
        stack(plan.part_count),
        stack(plan.size_count),
        stack(_ENVIRONMENT_WORDS),
    )
    for index in range(plan.size_count):
        words(sizes)[index] = words(plan.sizes)[index] if index else rows
    # A ufunc's loop leaves its exception in the state of the thread, if the thread has one.
    state = _thread_state() or _new_thread_state(_INTERPRETER)
    _fegetenv(flushing)
    _fesetenv(_ENVIRONMENT)
    failed = False
    for index in range(plan.part_count):
        part = at(plan.parts + index * _PART_BYTES, Part)
        words(data)[index] = given = words(job.buffers)[part.buffer] + start * part.step
        if part.convert:
            count = rows if part.step else 1
            words(data)[index] = copy = _malloc(count * part.room)
            failed |= not copy
            if copy and part.buffer < job.operands:
                failed |= call(part.convert, (given, copy, count * part.size)) != 0
    # A loop may move the pointers that it is given.
    moved = stack(plan.part_count)
    for index in range(plan.part_count):
        words(moved)[index] = words(data)[index]
    failed = (
        failed
        or int32(call(plan.loop, (plan.context, moved, sizes, plan.steps, plan.auxdata))) != 0
    )
    for index in range(plan.part_count):
        part = at(plan.parts + index * _PART_BYTES, Part)
        if part.convert:
            if not failed and part.buffer >= job.operands:
                result = words(job.buffers)[part.buffer] + start * part.step
                failed = call(part.convert, (words(data)[index], result, rows * part.size)) != 0
            _free(words(data)[index])
    _fesetenv(flushing)
    if words(state)[ERROR_WORD]:
        gil = _take_gil()
        _clear_error()
        _release_gil(gil)
        return True
    return failed


@_inner
def _take_slice(address: int) -> bool:
    """False if none is left. A helper may start so late that only the job itself still exists."""
    job, index = at(address, _Job), fetch_add(address + _TAKEN, 1)
    if index >= job.slices:
        return False
    if not job.failed and _run_slice(job, index * at(job.plan, Plan).slice):
        job.failed = True
    fetch_add(address + _FINISHED, 1)
    return True


@numba.cfunc(int64(int64))
def _work(job: int) -> int:
    while _take_slice(job):
        pass
    if fetch_add(job + _HOLDERS, -1) == 1:
        _free(job)
    return 0


_WORK = _work.address


@_inner
def _ask(api: Any, function: int, arguments: int) -> bool:
    """Whether one of XLA's functions succeeded."""
    error = call(function, (arguments,))
    if error:
        at(arguments, xla.DestroyError).error = error
        call(api.XLA_FFI_Error_Destroy, (arguments,))
    return not error


@_inner
def _call_helpers(frame: Any, job: int) -> None:
    api, threads, arguments = at(frame.api, xla.Api), stack(1), stack(_ARGUMENT_WORDS)
    query, request = at(arguments, xla.CountThreads), at(arguments, xla.Schedule)
    query.struct_size, query.extension_start = 8 * _ARGUMENT_WORDS, 0
    query.ctx, query.num_threads = frame.ctx, threads
    if not _ask(api, api.XLA_FFI_ThreadPool_NumThreads, arguments):
        return
    for _ in range(min(words(threads)[0], at(job, _Job).slices - 1) - 1):
        request.ctx, request.task, request.data = frame.ctx, _WORK, job
        fetch_add(job + _HOLDERS, 1)
        if not _ask(api, api.XLA_FFI_ThreadPool_Schedule, arguments):
            fetch_add(job + _HOLDERS, -1)


@_inner
def _nanoseconds() -> int:
    time = stack(2)
    _clock_gettime(1, time)  # Linux's monotonic clock.
    return int64(words(time)[0] * 1_000_000_000 + words(time)[1])


def make_handler(minor_version: int, refuse: int) -> Any:
    """`refuse` is the address of a function of the call frame, for a program of another process."""

    @numba.cfunc(int64(int64), error_model="numpy")
    def handler(address: int) -> int:
        frame = at(address, xla.CallFrame)
        if frame.extension_start and at(frame.extension_start, xla.Extension).type == xla.METADATA:
            metadata = at(frame.extension_start, xla.MetadataExtension).metadata
            version = at(metadata, xla.Metadata).api_version
            version.major_version, version.minor_version = xla.MAJOR, minor_version
            return 0
        attribute = words(at(words(frame.attrs.attrs)[0], xla.Array).data)
        if attribute[0] != KEY:
            return call(refuse, (address, 0))
        operands = frame.args.size
        buffers = stack(operands + frame.rets.size)
        for index in range(operands):
            words(buffers)[index] = at(words(frame.args.args)[index], xla.Buffer).data
        for index in range(frame.rets.size):
            words(buffers)[operands + index] = at(words(frame.rets.rets)[index], xla.Buffer).data

        plan, shared = at(attribute[1], Plan), _malloc(_JOB_BYTES)
        job = at(shared, _Job)
        job.taken, job.finished, job.holders, job.failed = 0, 0, 1, False
        job.plan, job.buffers, job.operands = attribute[1], buffers, operands
        job.slices = (plan.rows + plan.slice - 1) // plan.slice
        if job.slices > 2:  # The first tells how long the rest will take.
            began = _nanoseconds()
            _take_slice(shared)
            if (_nanoseconds() - began) * job.slices > _WORTH_THREADS:
                _call_helpers(frame, shared)
        while _take_slice(shared):
            pass
        # Only helpers that are at work are waited for, so a busy pool cannot block this.
        while fetch_add(shared + _FINISHED, 0) < job.slices:
            _sched_yield()
        failed = job.failed
        call(_WORK, (shared,))
        return call(plan.repeat, (address, buffers)) if failed else 0

    return handler
