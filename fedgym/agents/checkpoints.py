"""Saving an agent as data, and building it again.

A checkpoint holds the agent's class name, task and arguments, and the attributes that each of
its parts lists in `saved`. Those names are the format: renaming one needs a new `VERSION` and
a migration.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fedgym.core import codec
from fedgym.core.files import PathLike, write_atomically

FORMAT = "fedgym checkpoint"
VERSION = 1


def snapshot(part: Any) -> Any:
    """The state of an object that has `saved`, or of a list of them, as a plain tree."""
    if hasattr(part, "saved"):
        return {name: snapshot(getattr(part, name)) for name in part.saved}
    return [snapshot(item) for item in part] if _has_state(part) else part


def restore(part: Any, state: Any) -> None:
    """Put a snapshot back into a freshly built object."""
    if isinstance(part, list):
        for item, item_state in zip(part, state, strict=True):
            restore(item, item_state)
        return
    for name in part.saved:
        if _has_state(getattr(part, name)):
            restore(getattr(part, name), state[name])
        else:
            setattr(part, name, state[name])


def write(agent: Any, path: PathLike, member: int | None = None) -> None:
    accepted = inspect.signature(type(agent)).parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
    given = {key: item for key, item in agent.arguments.items() if open_ended or key in accepted}
    code = [key for key, item in given.items() if not _is_data(item)]
    body = {
        "agent": type(agent).__name__,
        "member": member,
        "task": agent.blueprint,
        "arguments": {key: item for key, item in given.items() if key not in code},
        "pass_again": code,
        "state": agent._snapshot(),
    }
    write_atomically(path, codec.encode(FORMAT, VERSION, body))


def read(path: PathLike, find_class: Callable[[str], Any], passed: dict[str, Any]) -> Any:
    try:
        body = codec.decode(FORMAT, VERSION, Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    needed = body["pass_again"]
    if set(passed) != set(needed):
        call = "".join(f", {key}=..." for key in needed)
        raise ValueError(
            "a checkpoint holds no code, so your own functions and estimators, and nothing else, "
            f"are passed again: call fedgym.load(path{call})"
        )
    agent = find_class(body["agent"])(body["task"], **body["arguments"], **passed)
    agent._restore(body["state"])
    return agent if body["member"] is None else agent[body["member"]]


def _has_state(part: Any) -> bool:
    return hasattr(part[0] if isinstance(part, list) and part else part, "saved")


def _is_data(value: Any) -> bool:
    try:
        codec.encode(FORMAT, VERSION, value)
    except codec.NotStorable:
        return False
    return True
