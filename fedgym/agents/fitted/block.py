"""Many episodes of one client, played side by side on its frozen policy."""

import numpy as np
from numpy.typing import ArrayLike

from fedgym.agents.fitted.client import Client
from fedgym.agents.fitted.data import Transitions
from fedgym.agents.fitted.scores import Scores
from fedgym.core.checks import Array
from fedgym.core.types import Reals


class Block:
    """`act` and `observe` for n episodes of one length, which begin at the observations `x`.

    The client is unchanged until it stores the block.

    Attributes:
        spent: Each episode's Σ width², per step.
    """

    def __init__(self, client: Client, length: int, x: Array, legal: Array | None) -> None:
        self.client, self.space = client, client.space
        self.states, self.legal = self.space.layout.states(x), legal
        shape = len(x), length, client.exploration.draws
        self.uniforms = client.random.peek(shape[0] * shape[1] * shape[2]).reshape(shape)
        self.spent = np.zeros((len(x), self.space.n_stages))
        self.steps: list[list[Array]] = []  # for each, the columns that `Transitions.of` takes

    def act(self) -> Array:
        client, space, h = self.client, self.space, len(self.steps)
        stage = min(h, space.n_stages - 1)
        scores = Scores(space, client.policy, stage, self.states)
        actions = client.exploration.choose(scores, self.legal, self.uniforms[:, h])
        self.spent[:, stage] += scores.widths_of(actions) ** 2
        played = space.layout.played(self.states, actions)
        self.steps.append([np.full(len(actions), stage), played, actions])
        return actions

    def observe(self, rewards: Reals) -> None:
        self.steps[-1].append(np.asarray(rewards))

    def move_to(self, x: Array, legal: Array | None, terminated: ArrayLike) -> None:
        """Where the last actions led. A bandit has no need of it."""
        self.states, self.legal = self.space.layout.states(x), legal
        continues = np.full(len(x), np.logical_not(terminated))
        self.steps[-1] += [self.states, continues]
        if legal is not None:  # as in stepping, an end has no mask
            self.steps[-1].append(legal | ~continues[:, None])

    def transitions(self, episodes: int) -> Transitions:
        """Those of the first episodes, in the order of play."""
        columns = zip(*self.steps, strict=True)
        return Transitions.of(*(_in_order_of_play(column, episodes) for column in columns))


def _in_order_of_play(by_step: tuple[Array, ...], episodes: int) -> Array:
    if len(by_step) == 1:
        return by_step[0][:episodes].copy()
    stacked = np.array(by_step)[:, :episodes].swapaxes(0, 1)
    return stacked.reshape(-1, *stacked.shape[2:])
