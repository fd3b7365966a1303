"""What a policy says of each action at some states."""

import copy
from collections.abc import Sequence
from typing import Self, cast

import numpy as np

from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.base import Model
from fedgym.agents.functions.least_squares import Ellipsoid
from fedgym.core.checks import Array

MUCH_WORK = 2**23  # products for a head's widths, above which bounding them first is quicker


class Scores:
    """What a way to explore is shown: the estimates of Q at n states.

    Attributes:
        values: The fitted values [n, A].
        widths: How unsure each of them is [n, A]. A width shrinks where data are.
        beta: The team's multiplier of widths, in the units of the rewards.
        samples: How many samples the fit rests on.
        step: The step of the episode, from 0. It is 0 in a bandit and under a discount.
    """

    def __init__(
        self,
        space: FunctionSpace,
        policy: Policy,
        step: int,
        states: Array,
        stage: Stage | None = None,
    ) -> None:
        """A `stage` stands in for the policy's own, while that is being planned."""
        self.space, self.policy, self.step, self.states = space, policy, step, states
        self.stage, self.beta = stage or policy.stages[step], policy.beta
        self._features: Array | None = None
        self._widths: Array | None = None
        self._some: Array | None = None  # of the widths, and 0 for the others
        if space.tabulates:
            values, widths = self._table()
            self.values, self._widths = values.take(states, axis=0), widths.take(states, axis=0)
        else:
            self._features = space.features(space.layout.inputs(states), policy.scaling)
            self.values = space.values(self.stage.fits, self._features)

    @property
    def samples(self) -> int:
        return int(sum(self.stage.samples))

    @property
    def widths(self) -> Array:
        if self._widths is None:  # they cost the most, and some rules need few or none
            assert self._features is not None  # only a table goes without, and it has its widths
            self._widths = self.space.widths(self.stage.widths, self._features)
        return self._widths

    @property
    def features(self) -> Array:
        if self._features is None:
            self._features = self._features_of(self.states)
        return self._features

    def widths_of(self, actions: Array) -> Array:
        """The width [n] of one action at each state."""
        rows = np.arange(len(actions))
        if self._some is not None and (known := self._some[rows, actions]).all():
            return known
        if self._widths is not None or len(self.stage.widths) > 1:
            return self.widths[rows, actions]
        played = self.features.take(rows * self.values.shape[1] + actions, axis=0)
        return self.stage.widths[0](played)

    def widths_where(self, wanted: Array) -> Array:
        """The `wanted` widths [n, A], and 0 for the others."""
        self._some = _where(wanted, self.stage.widths, self.features)
        return self._some

    @property
    def has_ceilings(self) -> bool:
        """Whether there are bounds on the widths that would save work."""
        space, widths = self.space, self.stage.widths
        pays = len(widths) == 1 or len(self.states) * space.n_features**2 >= MUCH_WORK
        return pays and not space.tabulates and all(type(each) is Ellipsoid for each in widths)

    def ceilings(self, leaders: Array) -> Array:
        """Those bounds [n, A]. The `leaders` [n] need none, and may get 0."""
        ceilings = [cast(Ellipsoid, each).ceiling for each in self.stage.widths]
        if len(ceilings) == 1:
            return ceilings[0](self.features).reshape(self.values.shape)
        return _where(np.arange(len(ceilings)) != leaders[:, None], ceilings, self.features)

    def read_only(self) -> Self:
        """Itself, safe to show to a user's code: the trigger reads the same widths afterwards."""
        self.values.setflags(write=False)
        self.widths.setflags(write=False)
        return self

    def repeated(self, row: int, times: int) -> Self:
        """The values and the widths of one state, as if it came many times."""
        again, shape = copy.copy(self), (times, self.values.shape[1])
        again.values = np.broadcast_to(self.values[row], shape)
        again._widths = np.broadcast_to(self.widths[row], shape)
        return again

    def _features_of(self, states: Array) -> Array:
        return self.space.features(self.space.layout.inputs(states), self.policy.scaling)

    def _table(self) -> tuple[Array, ...]:
        """The values and the widths at every state."""
        space, stage = self.space, self.stage
        if "table" not in stage.derived:
            features = self._features_of(np.arange(space.layout.n_states or 0))
            values, widths = (
                space.values(stage.fits, features),
                space.widths(stage.widths, features),
            )
            stage.derived["table"] = values, widths
        return stage.derived["table"]


def _where(wanted: Array, heads: Sequence[Model], features: Array) -> Array:
    """What the heads give for the `wanted` actions [n, A], and 0 for the others."""
    by_head = wanted.reshape(-1, len(heads))
    found = np.zeros(by_head.shape)
    for head, model in enumerate(heads):
        if len(rows := by_head[:, head].nonzero()[0]):
            found[rows, head] = model(features.take(rows, axis=0))
    return found.reshape(wanted.shape)
