"""Clients and a server, put together."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from fedgym.agents import exploration, state
from fedgym.agents.base import Agent, Step
from fedgym.agents.exploration.base import chances, exploited
from fedgym.agents.federation.link import Counted, Link
from fedgym.agents.fitted import sizes
from fedgym.agents.fitted.client import Client
from fedgym.agents.fitted.data import Data, Transitions
from fedgym.agents.fitted.gates import warn_of_waiting
from fedgym.agents.fitted.planner import Planner
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.fitted.scores import Scores
from fedgym.agents.fitted.server import Server
from fedgym.agents.fitted.settings import Settings
from fedgym.agents.fitted.triggers import Trigger
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.codec import Tree
from fedgym.core.randomness import generator
from fedgym.core.task import Problem, moving_units
from fedgym.core.types import Observation

if TYPE_CHECKING:
    from fedgym.core.logs.log import Log


class Team(Agent):
    """A client for each agent. A subclass gives them a trigger, and each a link.

    Args:
        functions: "linear", "tabular", "logistic", "quadratic", "kernel", "neural", an instance
            from `fedgym.agents.functions`, a scikit-learn regressor or a torch module.
        exploration: "optimism", "thompson", "inverse_gap", "greedy", "pessimism", or an
            instance of your own `fedgym.agents.exploration.Exploration`.
        trigger: A function that is asked after each episode whether to talk. It is shown the
            client's `episodes`, `samples` and `spent` (Σ width²) since its last exchange. By
            default, `spent >= alpha`.
        alpha: How much an agent must have to tell before it talks, or "theory" for 1/M².
        beta: How much to explore: a number, a function of the server's sample count, or for
            optimism "theory", which reads `total_episodes`, `delta` and `noise`.
        ridge: Added to the Gram matrix. Left at None, these three suit the class and the task.
        download_on_join: Whether an agent downloads before its first action.
        discount: If set, one Q serves all steps, for long or open-ended episodes. A task with
            no horizon lends its own.
        total_episodes: How many all agents will play together.
        delta: The chance that the theory's bounds fail.
        noise: The rewards' sub-Gaussian noise level.

    Attributes:
        bandit: Whether every step is a round of its own, whatever the task says.
        alpha, beta, ridge: The settings in force, with defaults filled in.
    """

    saved: tuple[str, ...] = (
        "traffic",
        "functions",
        "exploration",
        "planner",
        "clients",
        "servers",
    )
    bandit = False
    trigger: Trigger
    _cautioned = False

    def __init__(self, env: Problem, n_agents: int, seed: int | None, settings: Settings) -> None:
        super().__init__(env, n_agents, seed)
        self.caution(moving_units(env))
        ridge = cast(float | None, self.settled.get("ridge", settings.ridge))
        settings = replace(settings, defaults=self._settle("defaults", settings.defaults))
        self.discount = settings.discount_on(self.task, self.bandit)
        self.space = settings.space_on(self.encoder, self.bandit, self.n_agents, self.seed, ridge)
        self.functions, self.looks_ahead = self.space.functions, not self.space.bandit
        self.exploration = exploration.resolve(settings.exploration).bound_to(self.space)
        self.ridge = self._settle("ridge", self.functions.ridge)
        self.alpha = self._settle("alpha", settings.alpha_on(self.space))
        beta = cast(float | Callable[[int], float] | None, settings.beta)
        if (proved := settings.theory_beta_on(self.space, self.alpha)) is not None:
            beta = self._settle("beta", proved)
            self.planned_episodes = settings.total_episodes
        elif isinstance(beta, int | float):
            beta = self._settle("beta", beta)
        self.planner = Planner(
            self.space,
            self.exploration,
            beta,
            self.discount,
            settings.adapts,
            settings.protection.memory,
        )
        self._start = None if self.functions.portable else state.own_copy(self._state_of_parts())

    @abstractmethod
    def _link(self, index: int) -> Link[Data, Policy]: ...

    # These two are made at first use: a site needs neither, and a server no clients.
    @cached_property
    def servers(self) -> list[Server]:
        return [Server(self.planner)]

    @cached_property
    def clients(self) -> list[Client]:
        return [self.new_client(self._link(m), self.seed, m) for m in range(self.n_agents)]

    @property
    def server(self) -> Server:
        return self.servers[0]

    @property
    def beta(self) -> float:
        return self.server.policy.beta

    @property
    def steps_taken(self) -> int:
        """The steps that its agents have taken, whether or not they have uploaded them."""
        held = sum(server.samples for server in self.servers)
        return held + sum(client.outbox.samples for client in self.clients)

    def _counted(self, link: Link[Data, Policy]) -> Link[Data, Policy]:
        return Counted(link, self.traffic, sizes.of_exchange)

    def new_client(self, link: Link[Data, Policy], seed: int, index: int) -> Client:
        return Client(self.planner, self.trigger, link, generator(seed, "ties", index))

    def estimate(
        self, obs: Observation, agent: int | None = None, step: int = 0
    ) -> tuple[Array, Array]:
        """The fitted values and the widths [A] at an observation, or [n, A] at a batch.

        They are the server's, or those that `agent` holds. `step` counts from 0, and is needed
        only where observations do not show it.
        """
        obs = self.encoder.understood(obs)
        batch = self.encoder.batch_shape(obs)
        x = np.atleast_2d(self.encoder.encode(obs, batch))
        steps = np.full(len(x), checks.integer("step", step, low=0))
        policy = self._policy(None if agent is None else self[agent].index)
        values, widths = np.empty((2, len(x), self.task.n_actions))
        for rows, scores in self._scores(policy, x, steps):
            offset = (policy.offset or 0) * self.planner.steps_to_come(scores.step)
            values[rows], widths[rows] = scores.values + offset, scores.widths
        return values.reshape(*batch, -1), widths.reshape(*batch, -1)

    def fit(self, log: "Log") -> Self:
        """Learn from a log: each site's rows go to its agent, which makes one exchange.

        The team, which it returns, can then go on learning. To act on the log alone, build it with
        `exploration="pessimism"`.
        """
        batches = self.batches_of(log, self.n_agents)
        for index, batch in batches.items():
            self.clients[index].outbox.keep(batch)
            self.clients[index].joined = True
        self._hand_in(batches)
        warn_of_waiting(sum(self.clients[index].outbox.samples for index in batches))
        return self

    def batches_of(self, log: "Log", n_agents: int) -> dict[int, Transitions]:
        from fedgym.agents.fitted.logged import batches_of  # these load pandas
        from fedgym.core.logs.sites import names_after, new_sites
        from fedgym.core.logs.steps import read_by

        log = read_by(self.task.schema, log)
        names = names_after(log.sites, self.site_names, n_agents)
        if self.has_own_models and n_agents > 1:
            self._keep_sites_apart(log, new_sites(log.sites, self.site_names, n_agents))
        batches = batches_of(log, self.space, self.encoder, n_agents, names, self._reward_limits)
        self.site_names[:] = names
        return batches

    def _keep_sites_apart(self, log: "Log", new: list[str | float]) -> None:
        """Rows with a name and rows with none may not be guessed to be one site's."""
        if log.sites is None and self.site_names:
            raise ValueError(
                f"the log has no sites, and the team has a model for each of {self.site_names}: "
                "say whose rows they are"
            )
        for index, name in enumerate(new, len(self.site_names)):
            if (own := self.clients[index].outbox).released or own.samples:
                raise ValueError(
                    f"the site {name!r} would go to agent {index}, which holds the data of a site "
                    "with no name: give each site its agent's number"
                )

    def _hand_in(self, senders: Collection[int]) -> None:
        """The server replies once every upload is in, so that each reply rests on the whole log."""
        clients = {index: self.clients[index] for index in senders}
        uploads = {
            index: client.outbox.sealed[0]
            for index, client in clients.items()
            if client.deliver() and client.outbox.seal()
        }
        last = max(uploads, default=None)
        try:
            for index, upload in uploads.items():
                ends_log = self.has_own_models or index == last
                self.server.receive(index, replace(upload, logged=ends_log))
        finally:  # the server knows what it has had, and a client takes back what it refuses
            for client in clients.values():
                client.exchange()

    def caution(self, cause: str | None) -> None:
        """Warn, if there is a cause and this team has not warned before."""
        if cause and not self._cautioned:
            self._cautioned = True
            warnings.warn(f"{type(self).__name__} may not be learning: {cause}", stacklevel=4)

    def join(self, index: int) -> None:
        """Let an agent download the policy, with nothing to upload."""
        self.clients[index].join()

    def exchange(self, index: int) -> None:
        """Let an agent upload what it has not yet sent, and download the new policy."""
        self.clients[index].exchange()

    def values_under(self, policy: Policy, x: Array, steps: Array) -> Array:
        """What `predict` is greedy on [n, A]."""
        values = np.empty((len(x), self.task.n_actions))
        for rows, scores in self._scores(policy, x, steps):
            values[rows] = exploited(self.planner.exploration, scores)
            if policy.offset:  # an untried action ties with the least reward: prefer the known
                doubt = scores.widths / (1 + scores.widths)
                values[rows] -= 1e-12 * abs(policy.offset) * doubt
        return values

    def chances_under(self, policy: Policy, x: Array, step: int, legal: Array | None) -> Array:
        """The chances [n, A] with which a client that holds `policy` plays each action."""
        found = np.empty((len(x), self.task.n_actions))
        way = self.planner.exploration
        way = way if way.stateless else state.own_copy(way)  # asking must change nothing
        for rows, scores in self._scores(policy, x, np.full(len(x), step)):
            found[rows] = chances(way, scores, None if legal is None else legal[rows])
        return found

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        client = self.clients[index]
        if not client.joined:
            self.join(index)
        return client.act(x, legal)

    def _observe(self, index: int, step: Step) -> None:
        self.clients[index].store(step)
        if step.terminated or step.truncated or self.space.bandit:
            self._end_episode(index)

    def _end_episode(self, index: int) -> None:
        if self.clients[index].end_episode():
            self.exchange(index)

    def _reset(self, index: int) -> None:
        self.clients[index].step = 0

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        return self.values_under(self._policy(index), x, steps)

    def _probabilities(self, index: int, x: Array, legal: Array | None) -> Array:
        return self._probabilities_at(index, x, legal, self.clients[index].step)

    def _probabilities_at(self, index: int, x: Array, legal: Array | None, step: int) -> Array:
        return self.chances_under(self._next_policy(index), x, step, legal)

    def _policy(self, index: int | None) -> Policy:
        return (self.server if index is None else self.clients[index]).policy

    def _next_policy(self, index: int) -> Policy:
        """The one that an agent would act on now, which it may have yet to download."""
        return self._policy(index if self.clients[index].joined else None)

    def _scores(self, policy: Policy, x: Array, steps: Array) -> Iterator[tuple[Array, Scores]]:
        """For each step that occurs, its rows of `x` and their scores."""
        space = self.space
        steps = (x[:, 0] if self.task.clock else steps).clip(0, space.n_stages - 1)
        for step in np.unique(steps):
            rows = steps == step
            yield rows, Scores(space, policy, int(step), space.layout.states(x[rows]))

    @property
    def _counts_steps(self) -> bool:
        return self.space.n_stages > 1 and not self.task.clock

    def _state_of_parts(self) -> Tree:
        return state.snapshot([self.functions, self.planner.exploration])

    def _snapshot(self) -> Tree:
        """Fits that no file can hold are stored as their versions, and made again from the log."""
        stored = super()._snapshot()
        if not self.functions.portable:
            stored["start"] = self._start
            for part in stored["clients"] + stored["servers"]:
                part["policy"] = part["policy"].version
        return stored

    def _restore(self, stored: Tree) -> None:
        super()._restore(stored)
        if self.functions.portable:
            return
        # Planning again runs the parts' code, and so must begin and end with their state as it was.
        parts, end = [self.functions, self.planner.exploration], self._state_of_parts()
        self._start = stored.get("start") or state.own_copy(end)
        state.restore(parts, state.own_copy(self._start))
        for number, server in enumerate(self.servers):
            own = slice(number, None, len(self.servers))
            versions = [part["policy"] for part in stored["clients"][own]]
            policies = server.replay(set(versions))
            for client, version in zip(self.clients[own], versions, strict=True):
                client.policy = policies[version]
        state.restore(parts, end)
