"""Telling whether the code of an env or agent has changed."""

import dis
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import joblib
import numpy as np

from fedgym.core.types import Unchecked

PLAIN = str | bytes | int | float | Path | np.ndarray | np.generic | None
# What a method, a decorator, a property or a partial calls.
LINKS = ("__func__", "__self__", "__wrapped__", "fget", "func", "args", "keywords")
BOOKKEEPING = ("__doc__", "__firstlineno__", "__slotnames__", "__annotations__", "defined")


def is_users(module: types.ModuleType | None) -> bool:
    """Whether it is a script, a notebook or a file of the user's, and not an installed library."""
    file = getattr(module, "__file__", None)
    if module is None or file is None:
        return module in (None, sys.modules["__main__"])
    installed = "-packages" in file or file.startswith(sys.base_prefix + "/lib")
    return not installed and module.__name__.split(".")[0] != "fedgym"


def users_code(*things: object) -> str | None:
    """A hash of the user's functions, classes and constants that these reach, if there are any.

    The rest of their files does not count, so a script may go on to ask for more seeds.
    """
    parts = list(_reached(things, {}))
    return joblib.hash(parts) if any(isinstance(part, bytes) for part in parts) else None


@functools.cache
def fedgyms_code() -> str:
    files = sorted(Path(str(resources.files("fedgym"))).rglob("*.py"))
    return hashlib.sha256("".join(file.read_text("utf-8") for file in files).encode()).hexdigest()


def _reached(thing: Unchecked, seen: dict[int, object]) -> Iterator[object]:
    if isinstance(thing, PLAIN):
        yield thing
    elif id(thing) not in seen:
        seen[id(thing)] = thing  # which keeps its id from being used again
        for part in _parts(thing):
            yield from _reached(part, seen)


def _parts(thing: Unchecked) -> list[object]:
    if isinstance(thing, list | tuple | dict):
        return list(thing.items() if isinstance(thing, dict) else thing)
    if isinstance(thing, set | frozenset):
        return sorted(thing, key=repr)
    if inspect.iscode(thing):  # without its line numbers
        return [thing.co_code, *thing.co_names, *thing.co_consts]
    if inspect.isfunction(thing) and is_users(sys.modules.get(thing.__module__)):
        cells = inspect.getclosurevars(thing).nonlocals
        used = [thing.__globals__.get(name) for name in _globals_of(thing.__code__)]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, *used]
    if inspect.ismodule(thing) and is_users(thing):
        return [item for item in vars(thing).items() if not item[0].startswith("__")]
    if inspect.isclass(thing):
        own = vars(thing).items() if is_users(inspect.getmodule(thing)) else ()
        members = (item for item in own if item[0] not in BOOKKEEPING)
        return [thing.__name__, *thing.__bases__, *members]
    if is_users(inspect.getmodule(type(thing))):
        return [type(thing), getattr(thing, "__dict__", None)]
    return [getattr(thing, name, None) for name in LINKS if name in dir(thing)]


def _globals_of(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _globals_of(inner)
