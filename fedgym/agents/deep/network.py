"""One network for the values Q and H, the width w, and the value U of the widths to come.

The width is that of random network distillation (Burda et al. 2019). A tower learns to predict
fixed random Fourier features ("waves") of the observation for the action played, and so is wrong
where it has no data. The waves are many and long, so that noise in an observation averages out.
"""

import copy
import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedgym.agents.deep.inputs import Inputs
from fedgym.agents.deep.messages import Weights
from fedgym.agents.deep.settings import SETTINGS
from fedgym.agents.deep.weights import flat, set_flat
from fedgym.core.types import Array


class Scores(NamedTuple):
    """Each [n, D, L]: for every level of every dimension of the action."""

    q: Array
    hasty: Array
    u: Array
    widths: Array


class Network(nn.Module):
    """Three towers of two layers with LayerNorm, side by side on one encoder.

    The first gives Q and H, the second U, and the third guesses the waves.

    Attributes:
        units: The spreads of Q's and U's targets, and then the inputs' means and deviations.
            They are measured, and not trained.
    """

    units: Tensor
    frequencies: Tensor
    phases: Tensor

    def __init__(self, inputs: Inputs, choices: tuple[int, ...]) -> None:
        super().__init__()
        hidden, waves, n = SETTINGS.hidden, SETTINGS.waves, math.prod(choices)
        self.q, self.u = _zeros(hidden + 1, 2 * (n + 1)), _zeros(hidden + 1, n + 1)
        self.guess, self.choices, self.inputs = _zeros(hidden + 1, n * waves), choices, inputs
        self.first = _uniform(inputs.fan_in, inputs.n_features + 1, 3 * hidden)
        self.second = _uniform(hidden, 3, hidden + 1, hidden)
        d = inputs.n_entries  # distances grow as √d. Waves lengthen by ∛d more, or noise looks new
        frequencies = torch.randn(inputs.n_scores, n * waves) * SETTINGS.frequency / d ** (5 / 6)
        self.register_buffer("frequencies", frequencies)
        self.register_buffer("phases", 2 * math.pi * torch.rand(n * waves))
        self.register_buffer("units", torch.cat([torch.zeros(2 + d), torch.ones(d)]))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Q, H and U [n, 3, D, L], and the waves' mean squared errors [n, D, L]."""
        _, centre, spread = self.parts_of_units()
        scores, features = self.inputs(x, centre, spread)
        h = _affine(self.first, features).view(len(x), 3, -1).transpose(0, 1)
        h = torch.baddbmm(self.second[:, -1:], _activated(h), self.second[:, :-1])
        for_q, for_u, for_guess = _activated(h).unbind()
        waves = torch.addmm(self.phases, scores, self.frequencies).sin_()
        misses = (_affine(self.guess, for_guess) - waves).view(len(x), *self.choices, -1)
        heads = torch.cat([_affine(self.q, for_q), _affine(self.u, for_u)], 1).view(len(x), 3, -1)
        values = heads[..., :1] + heads[..., 1:]  # a value, and then advantages
        return values.view(len(x), 3, *self.choices), misses.square().mean(-1)

    def parts_of_units(self) -> tuple[Tensor, ...]:
        return self.units.split_with_sizes([2, *[self.inputs.n_entries] * 2])

    @property
    def spread(self) -> float:
        """The standard deviation of Q's targets, which sets the scale of bonuses."""
        return self.units[0].item()

    @torch.no_grad()
    def scores(self, x: Array) -> Scores:
        values, errors = (each.cpu().numpy() for each in self(self.tensor(x)))
        widths = SETTINGS.most_width * np.sqrt(2 * errors)  # a wave's mean square is ½
        return Scores(values[:, 0], values[:, 1], values[:, 2], widths)

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array.astype(np.float32)).to(self.units.device)

    def trained(self) -> list[Tensor]:
        """Its parameters, and such statistics as an encoder's batch norm keeps."""
        kept = self.inputs.encoder.buffers() if self.inputs.encoder else ()
        return [*self.parameters(), *(each for each in kept if each.is_floating_point())]

    def weights(self, version: int = 0) -> Weights:
        return Weights(flat(self.trained()), flat([self.units]), version)

    def load(self, weights: Weights) -> None:
        set_flat(self.trained(), weights.flat)
        set_flat([self.units], weights.units)

    @torch.inference_mode(False)
    def copy(self) -> Self:
        """A deep copy that can be trained, and shares the fixed frequencies."""
        return copy.deepcopy(self, {id(self.frequencies): self.frequencies})


def _affine(layer: Tensor, x: Tensor) -> Tensor:
    """A layer's last row is its bias."""
    return torch.addmm(layer[-1], x, layer[:-1])


def _activated(h: Tensor) -> Tensor:
    return functional.layer_norm(h, h.shape[-1:]).relu_()


def _zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


def _uniform(fan_in: int, *shape: int) -> nn.Parameter:
    return nn.Parameter((2 * torch.rand(shape) - 1) / math.sqrt(fan_in))
