"""What a constructor takes, and what it was given."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import gymnasium as gym
from pettingzoo import ParallelEnv

from fedgym.core.task import Task
from fedgym.storage.codec import is_data

_ARGS = re.compile(r"\nArgs:\n((?:    .*\n)+)")
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_as_written: dict[type, str] = {}  # our docstrings, before they were completed


class Call(NamedTuple):
    """The call that built an agent, less the env, of which an agent keeps no reference.

    Attributes:
        keywords: With the defaults that are data, so that a later default changes nothing.
        has_env: Whether an env or a task came first.
        unnamed: How many more arguments came that have no name.
    """

    keywords: dict[str, object]
    has_env: bool
    unnamed: int

    @classmethod
    def of(cls, agent: type, positional: Sequence[object], given: Mapping[str, object]) -> "Call":
        parameters = inspect.signature(agent).parameters.values()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        first = names[0] if names else "env"
        keywords = dict(zip(names or [first], positional, strict=False)) | dict(given)
        defaults = {each.name: each.default for each in parameters if is_data(each.default)}
        if has_env := _is_problem(keywords.get(first)):
            del keywords[first]
            defaults.pop(first, None)
        return cls(defaults | keywords, has_env, len(positional[len(names) or 1 :]))


def keywords_of(make: Callable[..., object]) -> list[str]:
    """The names that it takes after the env, and those that it can hand on to a base class."""
    names: list[str] = []
    for each in make.__mro__[:-1] if inspect.isclass(make) else [make]:
        parameters = list(inspect.signature(each).parameters.values())
        names += [parameter.name for parameter in parameters[1:] if parameter.kind in _BY_NAME]
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return list(dict.fromkeys(names))


def explain_arguments(cls: type, names: Sequence[str]) -> None:
    """Complete the `Args:` of one of our docstrings, with what the class's bases say of each."""
    if not (cls.__doc__ and cls.__module__.startswith("fedgym.")) or inspect.isabstract(cls):
        return
    _as_written[cls], known = cls.__doc__, dict[str, str]()
    for base in reversed(cls.__mro__):
        written = inspect.cleandoc(_as_written.get(base) or base.__doc__ or "")
        for section in _ARGS.findall(written + "\n"):
            entries = re.finditer(r"    (\w+):.*\n(?:     .*\n)*", section)
            known |= {entry[1]: entry[0] for entry in entries}
    rest = _ARGS.sub("", inspect.cleandoc(cls.__doc__) + "\n")
    cls.__doc__ = f"{rest}\nArgs:\n" + "".join(known.get(name, "") for name in names)


def _is_problem(value: object) -> bool:
    if isinstance(value, list | tuple) and value:  # one for each agent
        return _is_problem(value[0])
    is_env = isinstance(value, gym.Env | gym.vector.VectorEnv | ParallelEnv | Task)
    return is_env or hasattr(getattr(value, "unwrapped", value), "task")
