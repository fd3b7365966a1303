"""team.toml: which algorithm to serve, and on what task."""

import dataclasses
from pathlib import Path
from typing import NamedTuple, cast

import gymnasium as gym
import numpy as np

from fedgym import registry
from fedgym.agents.arguments import keywords_of
from fedgym.agents.checkpoints import rebuilt
from fedgym.agents.federation.privacy import Privacy
from fedgym.agents.fitted.federation import Federation
from fedgym.agents.functions import NAMED
from fedgym.core import checks
from fedgym.core.files import as_path, read_toml
from fedgym.core.task import Task
from fedgym.core.types import Keyword, Keywords

PROBLEM_KEYS: tuple[str, ...] = ("env", "env_args", "task", "schema", "reward_limits")
OBSERVATIONS = ("arm_dim", "n_features", "n_states")
STATED = ("horizon", "reward_range", "reward_limits", "discount", "input_norm")
TASK_KEYS = ("n_actions", *OBSERVATIONS, *STATED)


class Config(NamedTuple):
    agent: str
    task: Task
    arguments: Keywords
    problem: Keywords  # the env or the task, as the file gives it

    def build(self, kept: Keywords | None = None, settled: Keywords | None = None) -> Federation:
        cls = cast(type[Federation], registry.agent_class(self.agent))
        team = rebuilt(cls, [self.task], self.arguments | (kept or {}), settled or {})
        if team.has_own_models and team.looks_ahead:
            raise ValueError("personal = true can be served only for a bandit")
        return team


def read_config(path: Path) -> Config:
    document = read_toml(path)
    cls = registry.agent_class(document.pop("agent", None))
    if not issubclass(cls, Federation):
        served = [k for k, each in registry.agent_classes().items() if issubclass(each, Federation)]
        raise ValueError(
            f"{cls.__name__} cannot be served: over a network a site starts every exchange, and "
            f"acts on its last download in between. That fits {', '.join(served)}"
        )
    problem = {key: document.pop(key) for key in PROBLEM_KEYS if key in document}
    accepted = keywords_of(cls)
    checks.known_keys(str(path), document, ["agent", *PROBLEM_KEYS, "args", *accepted])
    nested = document.pop("args", {})
    checks.known_keys("args", nested, accepted)
    arguments = document | nested
    if (
        not isinstance(functions := arguments.get("functions", "linear"), str)
        or functions not in NAMED
    ):
        raise ValueError(
            f"functions={functions!r} cannot be served: no code crosses the wire, so the class "
            f"must be one of {', '.join(NAMED)}"
        )
    if "privacy" in arguments:
        checks.known_keys("privacy", table := arguments["privacy"], ["epsilon", "delta"])
        arguments["privacy"] = Privacy(**{"epsilon": None} | table)
    if "trigger" in arguments:
        raise ValueError("a trigger is code, which cannot be served: set alpha in its place")
    if len({"env", "task", "schema"} & set(problem)) != 1:
        raise ValueError(f'{path} must have either env = "...", schema = "..." or a table [task]')
    limits = problem.pop("reward_limits", None)
    task, problem = _task_of(problem, path.parent)
    if limits is not None:
        task = dataclasses.replace(task, reward_limits=limits)
    return Config(cls.__name__, task, arguments, problem)


def _task_of(problem: Keywords, folder: Path) -> tuple[Task, Keywords]:
    """The task, and what a state folder holds its file to. The limits on rewards may change."""
    if "schema" in problem:
        from fedgym.core.tables.schema import Schema  # which loads pandas

        return Schema.load(folder / as_path(problem["schema"])).task, {"schema": True}
    if "task" in problem:
        task = _described(problem["task"])
        problem["task"].pop("reward_limits", None)
        return task, problem
    spec, given = registry.env_spec(str(problem["env"])), problem.get("env_args", {})
    try:
        env = gym.make(spec, **given)
    except TypeError as error:
        raise ValueError(f"env_args: {str(error).split(' was raised from')[0]}") from error
    return Task.from_env(env), {"env": spec.id, "env_args": given}


def _described(table: Keyword) -> Task:
    checks.known_keys("task", table, TASK_KEYS)
    rest = dict(table)
    n_actions = checks.integer("task.n_actions", rest.pop("n_actions", None), high=10**6)
    kinds = [key for key in OBSERVATIONS if key in rest]
    if len(kinds) != 1:
        raise ValueError(f"task must have exactly one of {', '.join(OBSERVATIONS)}, got {kinds}")
    size = checks.integer(f"task.{kinds[0]}", rest.pop(kinds[0]), high=10**7 // n_actions)
    if kinds == ["arm_dim"]:
        rest["arm_dim"], size = size, size * n_actions
    shown: gym.Space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
    if kinds == ["n_states"]:
        shown = gym.spaces.Discrete(size)
    return Task(shown, gym.spaces.Discrete(n_actions), **rest)
