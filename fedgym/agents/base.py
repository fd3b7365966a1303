"""What every agent and team has in common: checked input, members, `predict` and `save`."""

from __future__ import annotations

import inspect
import itertools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import ClassVar, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from fedgym.core import checks
from fedgym.core.checks import LARGEST
from fedgym.core.files import PathLike
from fedgym.core.observations import Encoder
from fedgym.core.randomness import resolve_seed
from fedgym.core.task import Problem, Task
from fedgym.core.types import Action, Array, Observation, Tree
from fedgym.data.learnt import LearntRows
from fedgym.federation.network import Network, Transit
from fedgym.federation.seams import Step
from fedgym.federation.traffic import Traffic
from fedgym.storage import checkpoints
from fedgym.storage.arguments import Call, explain_arguments
from fedgym.storage.state import restore, snapshot

MAX_AGENTS = 100_000

T = TypeVar("T")
Steps = tuple[Array] | None  # what `predict` carries from call to call

_NOTHING = np.empty(0)
UNTOLD: Steps = (_NOTHING,)  # stands for a `state` that was left out; None begins an episode
_definitions = itertools.count()
# How often in a row `predict` was not told the step. It is kept apart, so that no agent changes,
# and by a team's first member, since a user's team may have no hash.
_untold: weakref.WeakKeyDictionary[Member, int] = weakref.WeakKeyDictionary()


class Agent(ABC):
    """A team of `n_agents` learners. A team of one is itself an agent.

    The public methods check their input and leave the agent as it was if it is bad. A subclass
    writes the private ones, which get clean input and the number of the member concerned.

    Args:
        env: A Gymnasium env, a `fedgym.Task` or a `fedgym.Schema`.
        n_agents: How many agents learn together.
        seed: Fixes all that the agents draw.

    Attributes:
        saved: The attributes that change as it learns, which a checkpoint holds.
        looks_ahead: Whether it learns from next observations.
        has_own_models: Whether each member is to be judged by its own model, not the team's.
        takes_any_actions: Whether they may be a MultiDiscrete or a Box, and not only Discrete.
        why_no_network: Why it cannot run over a network, or None if it can.
        planned_episodes: The budget that one of its settings rests on, if any does.
        learnt: The logged rows that it was fitted to.
        call: The arguments that it was built with, and that `load` builds it with again.
        settled: The values that it chose for arguments left open, such as the seed.
    """

    saved: tuple[str, ...] = ("traffic", "learnt")
    looks_ahead = True
    has_own_models = takes_any_actions = False
    why_no_network: str | None = "it has no server to talk to"
    planned_episodes: int | None = None
    defined: ClassVar[int]  # later classes have higher numbers
    __signature__: ClassVar[inspect.Signature]
    call: Call
    settled: dict[str, object]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.defined = next(_definitions)
        # Else `help` and `inspect` may show the signature of `__new__`.
        _, *parameters = inspect.signature(cls.__init__).parameters.values()
        cls.__signature__ = inspect.Signature(parameters)
        explain_arguments(cls, [each.name for each in parameters])

    def __new__(cls, *positional: object, **keywords: object) -> Self:
        """Only here is the user's own call seen, whatever a subclass hands on to its base."""
        agent = super().__new__(cls)
        agent.call, agent.settled = Call.of(cls, positional, keywords), {}
        return agent

    def __init__(self, env: Problem, n_agents: int = 1, seed: int | None = None) -> None:
        self.task = Task.from_env(env)
        self.blueprint: Problem = self.task  # what a checkpoint hands the constructor as `env`
        self.encoder = Encoder(self.task)
        self.n_agents = checks.integer("n_agents", n_agents, high=MAX_AGENTS)
        self.seed = self._settle("seed", resolve_seed(seed))
        self.traffic, self.learnt = Traffic(), LearntRows()
        table = getattr(env, "unwrapped", None)
        if hasattr(table, "site_of_row") and self.n_agents > 1:
            self._settle("sites", list(getattr(table, "sites", ())))
        if not self.takes_any_actions:
            checks.integer("the number of actions", self.task.n_actions)
        self.reward_limits = self.task.reward_limits  # outside them, a reward is refused
        self._members = [Member(self, index) for index in range(self.n_agents)]

    @abstractmethod
    def _act(self, index: int, x: Array, legal: Array | None) -> Action: ...

    @abstractmethod
    def _observe(self, index: int, step: Step) -> None: ...

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        """The values [n, A] that `_greedy` maximises, for one member or (None) for the team."""
        raise NotImplementedError

    def _probabilities(self, index: int, x: Array, legal: Array | None, step: int | None) -> Array:
        """The probabilities [n, A] of `_act`'s actions: now, or at this step."""
        raise NotImplementedError(f"{type(self).__name__} does not say how likely its actions are")

    def _reset(self, index: int) -> None:  # noqa: B027 (most agents keep nothing per episode)
        """Abandon a member's episode."""

    def _over(self, network: Network, seed: int | None) -> AbstractContextManager[Transit]:
        """Send all messages through `network` for a while."""
        raise NotImplementedError

    def _expect(self, episodes: int | None, steps: int | None) -> None:  # noqa: B027 (few mind)
        """A run begins. With a budget of steps, `episodes` are as many as fit at full length."""

    @property
    def _counts_steps(self) -> bool:
        """Whether the policy depends on a step that observations do not show."""
        return False

    def _settle(self, name: str, value: T) -> T:
        """`value`, or in a loaded agent what it was at first: defaults change, and seeds vary."""
        return cast(T, self.settled.setdefault(name, value))

    def __len__(self) -> int:
        return self.n_agents

    def __iter__(self) -> Iterator[Member]:
        return iter(self._members)

    def __getitem__(self, key: int | str) -> Member:
        number = key.removeprefix("agent_") if isinstance(key, str) else key
        try:
            return self._members[int(number) if str(number).isdecimal() else number]  # type: ignore[index]
        except (IndexError, TypeError):
            last = self.n_agents - 1
            error = KeyError if isinstance(key, str) else IndexError
            text = f"agents are 0 to {last}, or agent_0 to agent_{last}, got {key!r}"
            raise error(text) from None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(n_agents={self.n_agents})"

    def act(self, obs: Observation, action_mask: ArrayLike | None = None) -> Action:
        """See `Member.act`."""
        return self._only().act(obs, action_mask)

    def observe(
        self,
        obs: Observation,
        action: Action,
        reward: float,
        next_obs: Observation,
        terminated: bool,
        truncated: bool,
        next_action_mask: ArrayLike | None = None,
    ) -> None:
        """See `Member.observe`."""
        self._only().observe(obs, action, reward, next_obs, terminated, truncated, next_action_mask)

    def probabilities(self, obs: Observation, action_mask: ArrayLike | None = None) -> Array:
        """See `Member.probabilities`."""
        return self._only().probabilities(obs, action_mask)

    def reset(self) -> None:
        """Abandon every episode in progress, and keep what was learnt."""
        for member in self:
            member.reset()

    def predict(
        self,
        observation: Observation,
        state: Steps = UNTOLD,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Array, Steps]:
        """The greedy actions for one observation or a batch, as in Stable-Baselines3.

        There is no bonus and nothing changes. It returns the actions and the next `state`.

        Args:
            observation: Or a batch of them. An agent with a schema also takes raw rows.
            state: None, or what the last call of this episode returned. With a horizon and no
                discount, each step has a policy of its own, and this counts the steps.
            episode_start: True, for all or for each of a batch, where an episode begins.
            deterministic: Only `RandomAgent` reads it.
            action_masks: The legal actions [A], or [n, A].
        """
        return self._predict(None, observation, state, episode_start, action_masks)

    def save(self, path: PathLike) -> None:
        """Write a checkpoint that `fedgym.load` continues from."""
        checkpoints.write(self, path)

    def _snapshot(self) -> Tree:
        return snapshot(self)

    def _restore(self, state: Tree) -> None:
        restore(self, state)

    @property
    def site_names(self) -> list[str | float]:
        """The site that each of its first agents stands for, from a table or from logs."""
        return self._settle("sites", list[str | float]())

    def _checked_reward(self, reward: float) -> float:
        if limits := self.reward_limits:
            return checks.number("reward, by the reward_limits,", reward, *limits, ends="[]")
        return checks.number("reward", reward, -LARGEST, LARGEST)

    def _only(self) -> Member:
        if self.n_agents > 1:
            raise ValueError(f"a team of {self.n_agents} acts through its members: use team[0]")
        return self._members[0]

    def _read_batch(
        self, obs: Observation, action_masks: ArrayLike | None
    ) -> tuple[tuple[int, ...], Array, Array | None]:
        """The shape of the batch, () for one observation, and then x [n, d] and legal [n, A]."""
        obs = self.encoder.understood(obs)
        self.encoder.refuse_reset_pair(obs)
        batch = self.encoder.batch_shape(obs)
        x = self.encoder.encode(obs, batch)
        legal = _some_action(self.encoder.legal(obs, x, action_masks))
        return batch, np.atleast_2d(x), None if legal is None else np.atleast_2d(legal)

    def _predict(
        self,
        index: int | None,
        obs: Observation,
        state: Steps,
        episode_start: ArrayLike | None,
        action_masks: ArrayLike | None,
    ) -> tuple[Array, Steps]:
        batch, x, legal = self._read_batch(obs, action_masks)
        steps = np.zeros(len(x), np.int64)
        if self._counts_steps:
            steps += _steps_so_far(self._members[0], state, episode_start)
        actions = self._greedy(index, x, steps, legal) + self.encoder.first_action
        state = (steps + 1,) if self._counts_steps else None
        return actions.reshape(batch + actions.shape[1:])[()], state

    def _greedy(self, index: int | None, x: Array, steps: Array, legal: Array | None) -> Array:
        values = self._values(index, x, steps)
        return (values if legal is None else np.where(legal, values, -np.inf)).argmax(axis=-1)


class Member:
    """One agent of a team."""

    def __init__(self, team: Agent, index: int) -> None:
        self.team, self.index = team, index
        self._last: tuple[object, Array] = None, _NOTHING  # the array last encoded, and its x

    def __repr__(self) -> str:
        return f"{self.team!r}[{self.index}]"

    def act(self, obs: Observation, action_mask: ArrayLike | None = None) -> Action:
        """The action to play, among those that `action_mask` and the observation allow."""
        team = self.team
        x = self._encode(obs)
        legal = _some_action(team.encoder.legal(obs, x, action_mask))
        return team._act(self.index, x, legal) + team.encoder.first_action

    def observe(
        self,
        obs: Observation,
        action: Action,
        reward: float,
        next_obs: Observation,
        terminated: bool,
        truncated: bool,
        next_action_mask: ArrayLike | None = None,
    ) -> None:
        """Learn from one step, which may start an exchange with the server.

        Args:
            obs: What was seen.
            action: What was played there, whoever chose it.
            reward: What it paid.
            next_obs: What was seen next. A bandit does not read it.
            terminated: Whether the episode reached its end.
            truncated: Whether it was cut short, as by a time limit.
            next_action_mask: The legal actions at `next_obs`, where not all are.
        """
        team, encoder = self.team, self.team.encoder
        x = self._encode(obs)
        column = encoder.action(action)
        legal = encoder.legal(obs, x)
        if legal is not None and not legal[column]:
            raise ValueError(f"action {action} is illegal: action_mask is {legal.astype(int)}")
        reward = team._checked_reward(reward)
        next_x = next_legal = None
        if team.looks_ahead:
            next_x = encoder.encode(encoder.understood(next_obs), name="next_obs")
            if not terminated:
                next_legal = _some_action(encoder.legal(next_obs, next_x, next_action_mask))
        ends = bool(terminated) or next_x is None  # every step of a bandit does
        step = Step(x, column, reward, next_x, next_legal, ends, bool(truncated))
        team._observe(self.index, step)

    def probabilities(self, obs: Observation, action_mask: ArrayLike | None = None) -> Array:
        """The probability [A] with which `act` would now play each action, or [n, A] for a batch.

        Nothing changes, and nothing is drawn from the agent's random stream.
        """
        batch, x, legal = self.team._read_batch(obs, action_mask)
        return self.team._probabilities(self.index, x, legal, None).reshape(*batch, -1)

    def reset(self) -> None:
        """Abandon the episode in progress, and keep what was learnt."""
        self.team._reset(self.index)

    def predict(
        self,
        observation: Observation,
        state: Steps = UNTOLD,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Array, Steps]:
        """As `Agent.predict`, from what this member holds."""
        return self.team._predict(self.index, observation, state, episode_start, action_masks)

    def save(self, path: PathLike) -> None:
        """Save the whole team, which a member cannot go on without. Loading gives this member."""
        checkpoints.write(self.team, path, self.index)

    def _encode(self, obs: Observation) -> Array:
        """`observe` is nearly always given what `act` just was, which is then checked once."""
        if type(obs) is not np.ndarray or obs.dtype.hasobject:
            self.team.encoder.refuse_reset_pair(obs)
            return self.team.encoder.encode(self.team.encoder.understood(obs))
        key = obs.tobytes(), obs.dtype, obs.shape
        last = self._last  # read once, since another thread may replace it
        if key != last[0]:
            last = self._last = key, self.team.encoder.encode(obs)
        return last[1]


def _steps_so_far(agent: Member, state: Steps, episode_start: ArrayLike | None) -> Array | int:
    """Each episode's step. The third call in a row with no `state` is taken for a mistake."""
    starts = episode_start is not None and bool(np.all(episode_start))
    untold = _untold[agent] = _untold.get(agent, 0) + 1 if state is UNTOLD and not starts else 0
    if state is not UNTOLD and state is not None:
        return np.where(False if episode_start is None else episode_start, 0, state[0])
    if untold > 2 or (episode_start is not None and not starts):
        raise ValueError(
            "this agent has a policy for each step of an episode, and was not told the step: write "
            "`action, state = agent.predict(obs, state)`, with state None at the start, or build "
            "it with a discount. At an episode's first step, episode_start=True will do"
        )
    return 0


def _some_action(legal: Array | None) -> Array | None:
    if legal is not None and not legal.any(axis=-1).all():
        raise ValueError("action_mask must allow at least one action, got all zeros")
    return legal
