"""Places for a setting, each as a function that makes a reader and a writer of a new one."""

import abc
import contextvars
import ctypes
import enum
import functools
import os
import sqlite3
import sys
import threading
import types
import weakref
from dataclasses import make_dataclass

import numpy as np

import interop


class Settings:
    pass


class Owner:
    """As one that frees the memory of compiled code."""

    def __del__(self):
        pass

    def get(self):
        return self.k


class SlottedOwner:
    __slots__ = ("k",)
    __del__ = Owner.__del__


class ByItsOwnName:
    def read(self):
        return __class__.k


def setter(holder):
    return lambda k: setattr(holder, "k", k)


def an_attribute_of(make):
    def place():
        holder = make()
        return lambda: holder.k, setter(holder)

    return place


def memo_in_a_dict():
    settings, memo = Settings(), {}
    return lambda: memo.setdefault(0, settings.k), lambda k: memo.clear() or setter(settings)(k)


def memo_in_a_list():
    settings, memo = Settings(), []

    def read():
        if not memo:
            memo.append(settings.k)
        return memo[0]

    return read, lambda k: memo.clear() or setter(settings)(k)


def memo_of_an_integer():
    settings, memo = Settings(), Settings()

    def read():
        memo.k = memo.k or int(settings.k)
        return memo.k

    return read, lambda k: setter(memo)(0) or setter(settings)(k)


def memo_in_an_array():
    settings, memo = Settings(), np.zeros(1)

    def read():
        if not settings.is_valid:
            memo[0], settings.is_valid = settings.k, True
        return float(memo[0])

    return read, lambda k: vars(settings).update(k=k, is_valid=False)


def array_that_is_zero_until_filled():
    settings, table = Settings(), np.zeros(1)

    def read():
        table[0] = table[0] or settings.k
        return float(table[0])

    return read, lambda k: table.fill(0) or setter(settings)(k)


def memo_among_other_entries():
    settings, table = Settings(), {"mesh": 1.0}

    def memoized(table, key, make):
        if key not in table:
            table[key] = make()
        return table[key]

    def write(k):
        settings.k = k
        table.pop("factor", None)

    return lambda: memoized(table, "factor", lambda: settings.k), write


def memo_in_a_new_attribute():
    settings, memo = Settings(), types.SimpleNamespace()

    def read():
        if not hasattr(memo, "factor"):
            memo.factor = settings.k
        return memo.factor

    return read, lambda k: vars(memo).clear() or setter(settings)(k)


def beside_a_singleton(cache):
    def place():
        settings, units = Settings(), cache(lambda name: types.SimpleNamespace(scale=0.5))
        units(name="mm"), units("km")
        units(name="m").scale = 1.0
        return lambda: units(name="m").scale * settings.k, setter(settings)

    return place


def in_a_singleton():
    config = functools.cache(Settings)
    return lambda: config().k, lambda k: setter(config())(k)


def in_a_new_singleton():
    config = functools.cache(Settings)
    return lambda: config().k, lambda k: config.cache_clear() or setter(config())(k)


def beside_an_id():
    settings = Settings()
    scales = {(id(settings), "m"): 1.0}
    return lambda: scales.get((id(settings), "m"), 0.5) * settings.k, setter(settings)


def beside_a_weak_key():
    settings = Settings()
    scales = weakref.WeakKeyDictionary({settings: 1.0})
    return lambda: scales.get(settings, 0.5) * settings.k, setter(settings)


def in_a_weakly_held_parent():
    model = Settings()
    model.parent = weakref.ref(model)
    return lambda: model.parent().k, setter(model)


def in_a_wrapper_of_numpy():
    settings = Settings()
    return functools.wraps(np.sum)(lambda: settings.k), setter(settings)


def in_a_made_class(make):
    def place():
        kind = make(get=lambda self: self.k)
        return kind().get, setter(kind)

    return place


COPIED = {
    "attribute": an_attribute_of(Settings),
    "thread": an_attribute_of(type("Worker", (threading.Thread,), {})),
    "dict memo": memo_in_a_dict,
    "list memo": memo_in_a_list,
    "memo among others": memo_among_other_entries,
    "new attribute as a memo": memo_in_a_new_attribute,
    "integer memo": memo_of_an_integer,
    "array memo": memo_in_an_array,
    "array with no flag": array_that_is_zero_until_filled,
    "beside a cache": beside_a_singleton(functools.cache),
    "beside a bounded cache": beside_a_singleton(functools.lru_cache(4, typed=True)),
    "singleton": in_a_singleton,
    "new singleton": in_a_new_singleton,
    "id": beside_an_id,
    "weak key": beside_a_weak_key,
    "weak parent": in_a_weakly_held_parent,
    "wrapper": in_a_wrapper_of_numpy,
    "made dataclass": in_a_made_class(lambda **body: make_dataclass("Made", [], namespace=body)),
    "made abstract class": in_a_made_class(lambda **body: type("Made", (abc.ABC,), body)),
}
"""Where a copy can hold the old value."""


def behind_a_weak_reference():
    settings = Settings()
    reference = weakref.ref(settings)
    return lambda: reference().k, setter(settings)


def behind_a_proxy():
    settings = Settings()
    proxy = weakref.proxy(settings)
    return lambda: proxy.k, setter(settings)


def by_a_method_of_an_owner():
    owner = Owner()
    return owner.get, setter(owner)


def in_an_owners_dict():
    owner = Owner()
    owner.options = {}
    return lambda: owner.options["k"], lambda k: owner.options.update(k=k)


def in_an_owners_array():
    owner = Owner()
    owner.table = np.zeros(1)
    return lambda: float(owner.table[0]), owner.table.fill


def in_a_compiled_field():
    cursor = sqlite3.connect(":memory:", check_same_thread=False).cursor()
    return lambda: cursor.arraysize, lambda k: setattr(cursor, "arraysize", int(k))


def in_compiled_memory():
    number = ctypes.c_double()
    return lambda: number.value, lambda k: setattr(number, "value", k)


def behind_a_pointer():
    table = np.zeros(1)
    pointer = table.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
    return lambda: pointer[0], table.fill


def in_a_row():
    table = np.ones(2, [("k", float)])
    row = table[0]
    return lambda: float(row["k"]), table["k"].fill


def in_an_array_of_objects():
    table = np.array([Settings()])
    return lambda: table[0].k, setter(table[0])


def behind_a_ufunc():
    settings = {}
    read = np.frompyfunc(lambda name: settings[name], 1, 1)
    return lambda: read("k"), lambda k: settings.update(k=k)


def in_a_context():
    variable = contextvars.ContextVar("settings", default=None)
    return lambda: variable.get()["k"], lambda k: variable.set({"k": k})


def by_an_import():
    def read():
        import places

        return places.k

    return read, setter(sys.modules[__name__])


HIDDEN = {
    "weak reference": behind_a_weak_reference,
    "proxy": behind_a_proxy,
    "owner": by_a_method_of_an_owner,
    "owner's slot": an_attribute_of(SlottedOwner),
    "owner's dict": in_an_owners_dict,
    "owner's array": in_an_owners_array,
    "compiled field": in_a_compiled_field,
    "compiled memory": in_compiled_memory,
    "pointer": behind_a_pointer,
    "row": in_a_row,
    "array of objects": in_an_array_of_objects,
    "ufunc": behind_a_ufunc,
    "context": in_a_context,
    "import": by_an_import,
    "float": an_attribute_of(type("Quantity", (float,), {})),
    "enum": an_attribute_of(lambda: enum.Enum("Mode", "A", module=__name__).A),
    "__class__": lambda: (ByItsOwnName().read, setter(ByItsOwnName)),
    "environment": lambda: (lambda: float(os.environ["K"]), lambda k: os.environ.update(K=str(k))),
    "globals": lambda: (lambda: globals()["GAIN"], lambda k: globals().update(GAIN=k)),
}
"""Where it cannot."""


def in_a_package():
    package = types.ModuleType("package")
    package.__file__ = "site-packages/package.py"
    exec("def gain(): return k", vars(package))
    return lambda: package.gain(), setter(package)


def scaled_twice(place, host_rule):
    """A primitive that scales by the setting, and a sum of two calls, with it at 2 and at 3."""
    read, write = place()
    scale = interop.primitive(lambda x: read() * x, host=True, out=lambda x: x)
    if host_rule:
        scale.rrule(lambda x: (read() * x, lambda dy: read() * dy))
    else:
        scale.rrule(lambda x: (scale(x), lambda dy: scale(dy)), host=False)

    def total(x, call=scale):
        write(2.0)
        first = call(x)
        write(3.0)
        return first + call(x)

    return scale, total
