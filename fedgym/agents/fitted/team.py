"""Clients and a server, put together."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from fedgym.agents.base import Agent, Step
from fedgym.agents.fitted.client import Client
from fedgym.agents.fitted.layout import Contexts, layout_for
from fedgym.agents.fitted.planner import Planner
from fedgym.agents.fitted.server import Server
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.fitted.theory import theory_alpha, theory_beta
from fedgym.agents.fitted.triggers import WidthTrigger
from fedgym.agents.functions import Kernel, Tabular, resolve
from fedgym.agents.functions.base import Domain
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.randomness import generator
from fedgym.core.threads import one_thread


class Team(Agent):
    """Optimistic clients and a server. A subclass says what happens when an episode ends.

    Attributes:
        bandit: Whether every step is a round of its own; None to let the task decide.
        alpha, beta, ridge: The settings in force, with defaults filled in.
    """

    saved: tuple[str, ...] = ("traffic", "functions", "planner", "clients", "servers")
    bandit: bool | None = None

    def __init__(self, env: Any, n_agents: int, seed: int | None, **arguments: Any) -> None:
        super().__init__(env, n_agents, seed, **arguments)
        self.discount = self._discount(arguments.get("discount"))
        self.space = self._space(arguments.get("functions", "linear"), arguments.get("ridge"))
        self.functions, self.looks_ahead = self.space.functions, not self.space.bandit
        self.alpha = self._alpha(arguments.get("alpha"))
        self.planner = Planner(self.space, self._beta(arguments), self.discount)
        # A checkpoint or a site must use these even if a later release has other defaults.
        self.arguments |= {k: getattr(self, k) for k in ("alpha", "ridge") if k in arguments}
        first = self.planner.first_policy()
        self.servers = [Server(self.planner, first)]
        self.clients = [
            Client(self.space, first, generator(self.seed, "ties", index))
            for index in range(self.n_agents)
        ]

    @abstractmethod
    def _end_episode(self, index: int) -> None: ...

    @property
    def server(self) -> Server:
        return self.servers[0]

    @property
    def beta(self) -> float:
        return self.server.policy.beta

    @property
    def ridge(self) -> float:
        return self.functions.ridge

    def estimate(self, obs: Any, agent: int | None = None, step: int = 0) -> tuple[Array, Array]:
        """The fitted values and the widths [A] at an observation, or [n, A] at a batch.

        They are the server's, or those that `agent` holds. `step` counts from 0, and is needed
        only where observations do not show it.
        """
        batch = self.encoder.batch_shape(obs)
        x = np.atleast_2d(self.encoder.encode(obs, batch))
        steps = np.full(len(x), checks.integer("step", step, low=0))
        values, widths = self._estimate(None if agent is None else self[agent].index, x, steps)
        return values.reshape(*batch, -1), widths.reshape(*batch, -1)

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        return self.clients[index].act(x, legal)

    def _observe(self, index: int, step: Step) -> None:
        client = self.clients[index]
        client.store(step)
        if step.terminated or step.truncated or self.space.bandit:
            client.episodes += 1
            self._end_episode(index)

    def _reset(self, index: int) -> None:
        self.clients[index].step = 0

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        return self._estimate(index, x, steps)[0]

    def _estimate(self, index: int | None, x: Array, steps: Array) -> Array:
        policy = (self.server if index is None else self.clients[index]).policy
        steps = (x[:, 0] if self.task.clock else steps).clip(0, self.space.n_stages - 1)
        estimates = np.empty((2, len(x), self.task.n_actions))
        for step in np.unique(steps):
            states = self.space.layout.states(x[steps == step])
            estimates[:, steps == step] = self.space.score(policy, int(step), states)
        return estimates

    @property
    def _counts_steps(self) -> bool:
        return self.space.n_stages > 1 and not self.task.clock

    def _discount(self, discount: float | None) -> float | None:
        if discount is not None:
            return checks.number("discount", discount, 0, 1)
        if self.bandit or self.task.horizon:
            return None
        if self.task.discount is None:
            raise ValueError(
                "this task has no horizon or time limit: pass discount=, such as 0.99, to "
                "AsyncNLSVIUCB, or give the env a time limit"
            )
        return self.task.discount

    def _space(self, given: Any, ridge: float | None) -> FunctionSpace:
        task, discount = self.task, self.discount
        bandit = discount is None and (self.bandit or task.horizon == 1)
        n_stages = 1 if bandit or discount is not None else task.horizon or 1
        functions = resolve(given)
        layout = layout_for(self.encoder, functions, bandit)
        one_label = type(layout) is Contexts and len(layout.sizes) == 1 and layout.n_states
        if one_label and isinstance(functions, Kernel):
            functions = Tabular()  # no state is nearer than another, so the kernel is a table
            layout = layout_for(self.encoder, functions, bandit)
        domain = Domain(
            layout.dim,
            layout.heads,
            9 * math.sqrt(layout.dim) if functions.unitless else layout.radius,
            layout.intercept,
            (layout.n_states or 0) * task.n_actions,
            n_stages if discount is None else 1 / (1 - discount),
            discount is not None,
            task.reward_range,
            self.n_agents,
            self.seed,
            1.0 if functions.unitless else task.input_norm or 1.0,
        )
        ridge = None if ridge is None else checks.number("ridge", ridge, ends="()")
        return FunctionSpace(functions.bound_to(domain, ridge), layout, n_stages, bandit)

    def _alpha(self, alpha: Any) -> float:
        if alpha is None:
            return self.functions.defaults().alpha
        if isinstance(alpha, str) and checks.choice("alpha, if not a number,", alpha, ["theory"]):
            return theory_alpha(self.n_agents)
        return checks.number("alpha", alpha, ends="[]")

    def _beta(self, arguments: dict[str, Any]) -> Any:
        beta, total = arguments.get("beta"), arguments.get("total_episodes")
        total = None if total is None else checks.integer("total_episodes", total)
        delta = checks.number("delta", arguments.get("delta", 0.05), 0, 1, ends="()")
        noise = checks.number("noise", arguments.get("noise", 1.0))
        if isinstance(beta, str) and checks.choice("beta, if not a number,", beta, ["theory"]):
            return theory_beta(self.space, self.alpha, total, delta, noise)
        return beta

    def _snapshot(self) -> Any:
        state = super()._snapshot()
        if not self.functions.portable:
            for part in state["clients"] + state["servers"]:
                part["policy"] = part["policy"].version
        return state

    def _restore(self, state: Any) -> None:
        super()._restore(state)
        if self.functions.portable:
            return
        for number, server in enumerate(self.servers):
            own = slice(number, None, len(self.servers))
            versions = [part["policy"] for part in state["clients"][own]]
            with one_thread():
                policies = server.replay(set(versions))
            for client, version in zip(self.clients[own], versions, strict=True):
                client.policy = policies[version]


class FrozenTeam(Team):
    """Only an agent starts an exchange, nobody else hears of it, and its policy is frozen
    in between."""

    trigger_type: type[WidthTrigger] = WidthTrigger

    def __init__(self, env: Any, n_agents: int, seed: int | None, **arguments: Any) -> None:
        super().__init__(env, n_agents, seed, **arguments)
        self.trigger = self.trigger_type(self.alpha)
        for client in self.clients:
            client.joined = not arguments.get("download_on_join")

    def join(self, index: int) -> None:
        """A download with no upload, which the agent asks for before its first round."""
        self.clients[index].policy, self.clients[index].joined = self.server.policy, True
        self.traffic.count(None, self.server.policy)

    def exchange(self, index: int) -> None:
        """Upload what an agent has not yet sent, and download the new policy."""
        client = self.clients[index]
        if upload := client.unsent():
            client.receive(self.server.exchange(upload))
            self.traffic.count(upload, client.policy)

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        client = self.clients[index]
        if not client.joined:
            self.join(index)
        return client.act(x, legal)

    def _end_episode(self, index: int) -> None:
        if self.trigger.fires(self.clients[index]):
            with one_thread():
                self.exchange(index)
