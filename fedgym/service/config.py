"""team.toml: which algorithm to serve, and on what task."""

import dataclasses
from pathlib import Path
from typing import Annotated, NamedTuple, cast

import gymnasium as gym
import msgspec
import numpy as np

from fedgym import registry
from fedgym.agents.served import NeedsRows, ServedTeam
from fedgym.core import checks
from fedgym.core.files import as_path, read_toml
from fedgym.core.task import Task
from fedgym.core.types import Keywords
from fedgym.federation.aggregation import LEAST_QUORUM
from fedgym.federation.compression import Quantize, TopK
from fedgym.federation.privacy import Privacy
from fedgym.service.description import build
from fedgym.storage.arguments import keywords_of

Interval = tuple[float, float]
CODE = {"trigger", "encoder", "faulty"}  # arguments that only a program can give


class TaskTable(msgspec.Struct, forbid_unknown_fields=True):
    n_actions: Annotated[int, msgspec.Meta(ge=1, le=10**6)]
    arm_dim: int | None = None
    n_features: int | None = None
    n_states: int | None = None
    horizon: int | None = None
    reward_range: Interval | None = None
    reward_limits: Interval | None = None
    discount: float | None = None
    input_norm: float | None = None


class PrivacyTable(msgspec.Struct, forbid_unknown_fields=True):
    epsilon: float
    delta: float = 1e-5


class CompressTable(msgspec.Struct, forbid_unknown_fields=True):
    bits: int | None = None
    k: int | None = None


class TeamFile(msgspec.Struct):
    """Any other key is an argument of the agent, which checks it."""

    agent: str
    env: str | None = None
    env_args: Keywords = msgspec.field(default_factory=dict)
    task: TaskTable | None = None
    schema: str | Keywords | None = None
    reward_limits: Interval | None = None
    functions: str = "linear"
    privacy: PrivacyTable | None = None
    compress: CompressTable | None = None


class Config(NamedTuple):
    agent: str
    task: Task
    arguments: Keywords
    problem: Keywords  # the env or the task as the file gives it, which a state folder holds it to

    def sharing_least(self) -> "Config":
        """With the default of a new state folder: sums, or for the deep team weights."""
        arguments, task = self.arguments, self.task
        has_discount = arguments.get("discount") or (task.discount and not task.horizon)
        is_deep = arguments.get("functions") == "neural" and has_discount
        least = "weights" if is_deep or self.agent == "AsyncDQN" else "sums"
        return self._replace(arguments={"share": least} | arguments)

    def build(self) -> ServedTeam:
        try:
            team = build({"agent": self.agent, "arguments": self.arguments}, self.task)
        except NeedsRows as error:
            if {"privacy", "min_batch"} & set(self.arguments):  # rows would break that promise
                raise
            raise ValueError(
                f'{error}. To let rows leave the sites, add the line share = "rows" at the top of '
                "team.toml, and have each site call connect(..., allow_rows=True)"
            ) from error
        if team.has_own_models and team.looks_ahead:
            raise ValueError("personal = true can be served only for a bandit")
        return team


def read_config(path: Path) -> Config:
    document = read_toml(path)
    try:
        file = msgspec.convert(document, TeamFile)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path}: {str(error).replace('$.', '')}") from None
    if not _can_be_served(cls := registry.agent_class(file.agent)):
        served = [name for name, each in registry.agent_classes().items() if _can_be_served(each)]
        raise ValueError(
            f"{cls.__name__} cannot be served: over a network a site starts every exchange, and "
            f"acts on its last download in between. That fits {', '.join(served)}"
        )
    own = ["agent", "env", "env_args", "task", "schema", "reward_limits"]
    accepted = keywords_of(cls)
    arguments = {key: document[key] for key in accepted if key in document}
    if code := CODE & set(arguments):
        raise ValueError(f"no code crosses the wire, so a served team has no {min(code)} of yours")
    checks.known_keys(str(path), document, own + [key for key in accepted if key not in CODE])
    if document.get("share") == "rows" and {"min_batch", "privacy"} & set(document):
        raise ValueError(f'{path}: min_batch and privacy are for sums, so drop share = "rows"')
    if arguments.get("aggregate", "mean") != "mean":  # or the first site would decide alone
        arguments.setdefault("n_agents", LEAST_QUORUM)
    if table := file.compress:
        arguments["compress"] = TopK(table.k) if table.k else Quantize(cast(int, table.bits))
    if file.privacy:
        arguments["privacy"] = Privacy(file.privacy.epsilon, file.privacy.delta)
    task, problem = _task_of(file, document, path)
    task = dataclasses.replace(task, reward_limits=file.reward_limits or task.reward_limits)
    return Config(cls.__name__, task, arguments, problem)


def _can_be_served(cls: type) -> bool:
    return issubclass(cls, ServedTeam) and not (cls.synchronous or cls.why_no_network)


def _task_of(file: TeamFile, document: Keywords, path: Path) -> tuple[Task, Keywords]:
    match file.schema, file.task, file.env:
        case str() | dict() as schema, None, None:
            from fedgym.data.tables.schema import Schema  # which loads pandas

            if isinstance(schema, str):
                return Schema.load(path.parent / as_path(schema)).task, {"schema": True}
            return Schema.from_toml(schema).task, {"schema": True}
        case None, TaskTable() as table, None:
            stated = document["task"]
            stated.pop("reward_limits", None)  # which may change at a restart
            return _described(table), {"task": stated}
        case None, None, str(name):
            spec = registry.env_spec(name)
            try:
                env = gym.make(spec, **file.env_args)
            except TypeError as error:
                raise ValueError(f"env_args: {str(error).split(' was raised from')[0]}") from error
            return Task.from_env(env), {"env": spec.id, "env_args": file.env_args}
    raise ValueError(f'{path} must have either env = "...", schema = "..." or a table [task]')


def _described(table: TaskTable) -> Task:
    rest = msgspec.structs.asdict(table)
    kinds = [key for key in ("arm_dim", "n_features", "n_states") if rest[key] is not None]
    if len(kinds) != 1:
        raise ValueError(f"task must have exactly one of arm_dim, n_features and n_states: {kinds}")
    size = checks.integer(f"task.{kinds[0]}", rest[kinds[0]], high=10**7 // table.n_actions)
    del rest["n_actions"], rest["n_features"], rest["n_states"]
    shape = (size * table.n_actions if table.arm_dim else size,)
    box = gym.spaces.Box(-np.inf, np.inf, shape, np.float64)
    shown = gym.spaces.Discrete(size) if table.n_states else box
    return Task(shown, gym.spaces.Discrete(table.n_actions), **rest)
