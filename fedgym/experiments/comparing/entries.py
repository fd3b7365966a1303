"""The envs and agents of a comparison: from a name with arguments to something a worker builds."""

import ast
import copy
import dataclasses
import functools
import inspect
import math
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeGuard, TypeVar

import cloudpickle
import gymnasium as gym
import joblib
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from fedgym import registry
from fedgym.agents.fedavg.team import ALGORITHMS
from fedgym.core import checks
from fedgym.core.task import longest_episode
from fedgym.core.types import Keywords, Unchecked
from fedgym.envs.base import BatchEnv
from fedgym.experiments.comparing.code import is_users, users_code
from fedgym.experiments.comparing.grid import Budget, Description, Plain, called
from fedgym.experiments.running.sb3 import sb3_model
from fedgym.federation.compression import Quantize, TopK
from fedgym.storage.arguments import keywords_of

Source = str | Callable[..., object]  # a name, an import path, or a class or function
SHORT = str | int | float | Quantize | TopK
T = TypeVar("T")


@dataclasses.dataclass
class Entry:
    source: Source
    arguments: Keywords = dataclasses.field(default_factory=dict)
    label: str | None = None

    @classmethod
    def of(cls, given: object, label: str | None = None) -> "Entry":
        """From "Name", "Name(a=1, b=word)", a pair (source, arguments), or a source."""
        if isinstance(given, Entry):
            return given
        if isinstance(given, gym.Env) and given.spec and not given.spec.additional_wrappers:
            kept = {"instance_seed": 0} if isinstance(given.unwrapped, BatchEnv) else {}
            limit = {"max_episode_steps": given.spec.max_episode_steps}
            return cls(given.spec.id, kept | given.spec.kwargs | limit, label or given.spec.name)
        if is_pair(given):
            return cls(given[0], dict(given[1]), label)
        if isinstance(given, str):
            name, bracket, rest = given.partition("(")
            return cls(name.strip(), _arguments(given, rest) if bracket else {}, label)
        if not callable(given):
            raise ValueError(
                f"expected a name, or a class or function that builds one, got {given!r}"
            )
        return cls(given, {}, label)

    def named(self, name: str) -> str:
        """The label, or else the name with the arguments that are short."""
        shown = [f"{k}={v}" for k, v in self.arguments.items() if isinstance(v, SHORT)]
        return str(self.label or called(name, shown))


class EnvMaker:
    """Builds the env of a seed. One of ours gets that seed as its instance, unless it is fixed."""

    def __init__(self, entry: Entry) -> None:
        self.arguments, self.table = entry.arguments, None
        spec = find_env(entry.source) if isinstance(entry.source, str) else None
        creator: Unchecked
        if spec is None:
            self.make = creator = _imported(entry.source)
            name = getattr(self.make, "__name__", "env")
        else:
            point: Unchecked = spec.entry_point
            creator = serialisable(point if callable(point) else load_env_creator(point))
            self.make = functools.partial(gym.make, dataclasses.replace(spec, entry_point=creator))
            name = spec.name if spec.namespace == "fedgym" else spec.id
        self.varies = spec is not None and spec.namespace == "fedgym"
        names_site = spec is None and "site_index" in inspect.signature(self.make).parameters
        differs = names_site or (self.varies and self.arguments.get("heterogeneity"))
        self.per_site = bool(differs) and "site_index" not in self.arguments
        self.label, code = entry.named(name), users_code(creator, self.arguments)
        env = self(0)
        if not isinstance(env, gym.Env):
            raise ValueError(f"it must build a Gymnasium env, got {env!r}")
        self.settings = Description(
            name=spec.id if spec else described(self.make),
            label=self.label,
            arguments=_described_arguments(self.arguments),
            sites=[],
            code=code,
        )
        if self.per_site:
            self.settings["per_site"] = True
        elif hasattr(core := env.unwrapped, "site_of_row"):
            # A table is read once and sent along, so that workers need no shared disk.
            self.table, self.arguments = env, {}
            parts = [getattr(core, name) for name in ("contexts", "answers", "site_of_row")]
            self.settings["contents"] = joblib.hash(parts)
            self.settings["sites"] = list(map(str, self.sites))
            self.settings["commonest"] = float(np.bincount(parts[1]).max() / len(parts[1]))

    @property
    def sites(self) -> list[str | float]:
        return [] if self.table is None else self.table.get_wrapper_attr("sites")

    def __call__(self, seed: int, site: int = 0) -> gym.Env:
        if self.table is not None:
            return copy.deepcopy(self.table)
        offered = {"instance_seed": seed} if self.varies else {}
        offered |= {"site_index": site} if self.per_site else {}
        return self.make(**offered | self.arguments)


class AgentMaker:
    """Builds the agent of an env and a seed. One that takes no `n_agents` plays every episode."""

    def __init__(self, entry: Entry) -> None:
        arguments, source = dict(entry.arguments), entry.source
        entry = Entry(source, arguments, arguments.pop("label", entry.label))
        self.arguments, self.make = arguments, _find_agent(source)
        inner = getattr(self.make, "func", self.make)
        name = str(source).upper() if inner is sb3_model else getattr(inner, "__name__", "agent")
        self.label = entry.named(name)
        self.accepted = keywords_of(self.make)
        fixed = {*arguments, *getattr(self.make, "keywords", ())}
        self.to_tell = {"total_episodes", "total_steps"} & set(self.accepted) - fixed
        self.settings = Description(
            name=described(self.make),
            label=self.label,
            arguments=_described_arguments(arguments),
            solo="n_agents" not in self.accepted,
            code=users_code(self.make, arguments),
        )

    def __call__(self, env: gym.Env, n_agents: int, seed: int, budget: Budget) -> object:
        offered = {"n_agents": n_agents, "seed": seed}
        offered = {key: offered[key] for key in offered if key in self.accepted}
        totals = _totals(budget, env) if self.to_tell else {}
        return self._build(env, offered | {key: totals[key] for key in self.to_tell & set(totals)})

    def _build(self, env: gym.Env, offered: Keywords) -> object:
        """Only the call can tell what a class that takes **options does with them."""
        try:
            return self.make(env, **offered | self.arguments)
        except TypeError as error:
            named = [key for key in offered | self.arguments if repr(key) in str(error)]
            if named and named[0] not in self.arguments:  # it gives its base a value of its own
                return self._build(env, {k: v for k, v in offered.items() if k != named[0]})
            unknown = [key for key in named if key not in self.accepted]
            if not (unknown and inspect.isclass(self.make)):
                raise
            takes = ", ".join(self.accepted) or "none"
            raise ValueError(f"it takes no argument {unknown[0]!r}; it takes {takes}") from error


def _totals(budget: Budget, env: gym.Env) -> dict[str, int]:
    """The budget in both episodes and steps, if the env has a horizon or a time limit."""
    length = longest_episode(env)
    if length == math.inf:
        return {f"total_{unit}": size for unit, size in dict(budget).items()}  # type: ignore[misc]
    episodes = budget.get("episodes") or math.ceil(budget["steps"] / length)
    return {"total_episodes": episodes, "total_steps": budget.get("steps", int(episodes * length))}


def is_pair(given: object) -> TypeGuard[tuple[Source, Keywords]]:
    """Whether it is one source with its arguments, and not two entries."""
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], dict)


def find_env(name: str) -> EnvSpec | None:
    """The spec of a registered env in any letter case, or None for an import path."""
    module, _, name = name.rpartition(":")
    if module and hasattr(_imported(module), name):
        return None
    return registry.env_spec(name)


def described(value: object) -> Plain:
    """Plain data that stays the same from one process to the next while `value` does."""
    if isinstance(value, np.integer):
        return int(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if isinstance(value, dict):
        return _described_arguments(value)
    if isinstance(value, functools.partial):
        return described([value.func, value.args, value.keywords])
    if inspect.isclass(value) or inspect.isfunction(value):
        # Our own modules may move between releases, and old results must still be resumed.
        home = "fedgym" if value.__module__.startswith("fedgym.") else value.__module__
        return f"{home}:{value.__qualname__}"
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return described([type(value), fields])
    return str(value) if isinstance(value, Path) else f"{type(value).__name__} {joblib.hash(value)}"


def _described_arguments(arguments: Keywords) -> dict[str, Plain]:
    return {str(key): described(item) for key, item in arguments.items()}


def _find_agent(source: Source) -> Callable[..., object]:
    if not isinstance(source, str) or ":" in source or "." in source:
        return _imported(source)
    if source.upper() in ALGORITHMS:
        checks.require("stable_baselines3", "sb3")
        return functools.partial(sb3_model, source.upper())
    return registry.agent_class(source, also=ALGORITHMS)


def _imported(source: Source) -> Callable:
    """What "package.module:name" stands for. The working directory is searched too."""
    if isinstance(source, str):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            source = pkgutil.resolve_name(source)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"cannot import {source!r}: {error}") from error
    return serialisable(source)


def serialisable(thing: T) -> T:
    """Have the user's own module sent along to workers, which may not be able to import it."""
    module = inspect.getmodule(getattr(thing, "func", thing))
    if module and is_users(module):
        cloudpickle.register_pickle_by_value(module)
    return thing


def _arguments(text: str, inside: str) -> Keywords:
    """Keywords whose values are Python literals or bare words. Nothing is evaluated."""
    words = {"true": True, "false": False, "none": None, "inf": float("inf")}
    try:
        call: Unchecked = ast.parse(f"f({inside}", mode="eval").body
        if call.args:
            raise ValueError
        return {
            each.arg: words.get(each.value.id.lower(), each.value.id)
            if isinstance(each.value, ast.Name)
            else ast.literal_eval(each.value)
            for each in call.keywords
        }
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(
            f"arguments are written as Name(alpha=1, functions=kernel, label='Text'), got {text!r}"
            ". For a part of your own, name a subclass that passes it, as my_module:MyAgent"
        ) from None
