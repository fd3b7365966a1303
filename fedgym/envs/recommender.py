"""A shop's recommender, whose click rates are known."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from scipy.special import expit

from fedgym.core import checks
from fedgym.core.task import Task
from fedgym.core.types import Array, Info, Integers, Keyword, Keywords, Observation
from fedgym.data.tables.ranking import WIDTH
from fedgym.data.tables.schema import Schema
from fedgym.envs.base import BatchEnv, Move, instance_generator

GENRES = [
    "action", "comedy", "crime", "drama", "family", "fantasy", "history", "horror", "music",
    "romance", "science", "travel",
]  # fmt: skip
SEGMENTS = ["student", "parent", "worker", "traveller", "retired", "collector"]
AGES, PRICES = (18, 90), (0, 100)


class RecommenderBandit(BatchEnv):
    """A visitor comes with some candidates from a catalogue, and may click the one shown.

    The log-odds of a click add up an item's own appeal, the taste of the visitor's segment for its
    genres, and a dislike of high prices that is stronger in the young. An observation is the
    candidates as `schema` encodes them, and `info` has them raw, as `context` and `items`.

    Args:
        n_items: In the catalogue.
        min_items, max_items: The number of a round's candidates is uniform between these.

    Attributes:
        schema: For a site to `rank` these requests.
    """

    def __init__(
        self, n_items: int = 200, min_items: int = 5, max_items: int = 40, instance_seed: int = 0,
        **options: Keyword,
    ) -> None:  # fmt: skip
        self.most = checks.integer("max_items", max_items, high=1000)
        self.least = checks.integer("min_items", min_items, high=self.most)
        n = checks.integer("n_items", n_items, self.most, 10**6)
        rng = instance_generator(instance_seed)
        genres = rng.random((n, len(GENRES))).argsort(axis=1)[:, :2]
        self.prices, self.appeal = rng.uniform(*PRICES, n).round(2), rng.normal(-3, 0.5, n)
        self.tastes = rng.normal(0, 0.5, (len(SEGMENTS), len(GENRES)))[:, genres].sum(axis=-1)
        self.catalogue = [
            {"id": f"item {number}", "genre": " ".join(GENRES[g] for g in own), "price": price}
            for number, (own, price) in enumerate(zip(genres, self.prices.tolist(), strict=True))
        ]
        self.schema = Schema.declare(
            {"age": AGES, "segment": "category"}, items={"genre": "text", "price": PRICES},
            reward_limits=(0, 1),
        )  # fmt: skip
        arms = spaces.Box(-100, 100, (self.most * WIDTH,), np.float32)
        shown = spaces.Dict(observation=arms, action_mask=spaces.Box(0, 1, (self.most,), np.int8))
        task: Task = dataclasses.replace(
            self.schema.task,
            observation_space=shown,
            action_space=spaces.Discrete(self.most),
            schema=None,
        )
        super().__init__(task, **options)

    def click_rates(self) -> dict[str, float]:
        """The true one of each of this round's candidates, by id. No agent may learn from them."""
        (_, items), rates = self._request(self.state), self._rates(self.state).tolist()
        return {item["id"]: rate for item, rate in zip(items, rates, strict=False)}

    def regret(self, ids: Sequence[str]) -> float:
        """The clicks that showing these loses, on average, beside as many of the best."""
        rates = self.click_rates()
        best = sorted(rates.values(), reverse=True)[: len(ids)]
        return sum(best) - sum(rates[each] for each in ids)

    def draw_starts(self, rng: np.random.Generator, n: int) -> Array:
        """An age, a segment, and the candidates' numbers, which are −1 beyond the last."""
        size = len(self.catalogue)
        items = np.array([rng.choice(size, self.most, replace=False) for _ in range(n)])
        offered = rng.integers(self.least, self.most, (n, 1), endpoint=True)
        items[np.arange(self.most) >= offered] = -1
        return np.column_stack([rng.integers(*AGES, n), rng.integers(len(SEGMENTS), size=n), items])

    def show(self, state: Array) -> Observation:
        arms = np.zeros((*state.shape[:-1], self.most, WIDTH), np.float32)
        for at in np.ndindex(state.shape[:-1]):
            own = self.schema.arms(self.schema.request(*self._request(state[at])))
            arms[at][: len(own)] = own
        return {"observation": arms.reshape(*state.shape[:-1], -1), **super().mask_info(state)}

    def mask_info(self, state: Array) -> Info:
        info = super().mask_info(state)
        if state.ndim == 1:
            info["context"], info["items"] = self._request(state)
        return info

    def legal(self, state: Array) -> Array:
        return state[..., 2:] >= 0

    def move(self, state: Array, action: Integers, noise: Array) -> Move:
        rates = self._rates(state)
        shown = np.take_along_axis(rates, np.expand_dims(action, -1), -1)[..., 0]
        return Move(state, 1.0 * (noise < shown), rates.max(axis=-1) - shown, True)

    def describe(self, state: Array) -> str:
        context, items = self._request(state)
        return "\n".join(map(str, [context, *items]))

    def _request(self, state: Array) -> tuple[Keywords, list[Keywords]]:
        age, segment, *items = state.tolist()
        context = {"age": age, "segment": SEGMENTS[segment]}
        return context, [dict(self.catalogue[i]) for i in items if i >= 0]

    def _rates(self, state: Array) -> Array:
        age, segment, items = state[..., :1], state[..., 1:2], state[..., 2:]
        thrift = (AGES[1] - age) / (AGES[1] - AGES[0])
        dislike = 1.5 * thrift * (self.prices[items] / PRICES[1] - 0.5)
        odds = self.appeal[items] + self.tastes[segment, items] - dislike
        return expit(odds) * (items >= 0)
