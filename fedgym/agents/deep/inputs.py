"""From observations of any space to the features that the towers begin with."""

import copy

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from fedgym.agents.deep.weights import mapped
from fedgym.core.observations import Encoder
from fedgym.core.types import Tree

OUTLIER = 9.0  # standard scores are clipped here
LEAST_SIDE = 20  # of an image for which a convolution is worth its time


class Inputs(nn.Module):
    """Numbers are standardised, and discrete entries made one-hot. An encoder gets them raw.

    Args:
        encoder: The user's module, if any.
    """

    discrete: Tensor
    offsets: Tensor

    def __init__(self, layout: Encoder, encoder: nn.Module | None) -> None:
        super().__init__()
        if not isinstance(encoder, nn.Module | None):
            raise ValueError(f"encoder must be a torch module, got {encoder!r}")
        widths, space = np.maximum(layout.sizes, 1), layout.task.observation_space
        self.layout, self.n_entries, self.n_scores = layout, len(widths), int(widths.sum())
        self.any_discrete = bool(layout.sizes.any())
        self.register_buffer("discrete", torch.tensor(layout.sizes > 0))
        self.register_buffer("offsets", torch.tensor(widths.cumsum() - widths))
        self.is_raw, self.encoder = encoder is not None, copy.deepcopy(encoder)
        if encoder is None and _is_image(space):
            self.encoder = Convolutions(space.shape or ())
        self.cpu().eval()  # the network moves to its device as a whole
        blank = torch.zeros(2, self.n_entries)
        try:
            self.n_features = self(blank, blank[0], 1 + blank[0])[1].shape[1]
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(
                f"the encoder cannot take a batch of {space} to a tensor: {error}"
            ) from error
        self.fan_in = self.n_features if self.encoder else self.n_entries

    def forward(self, x: Tensor, centre: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        """The standard scores, and the features."""
        scores = ((x - centre) / spread).clamp_(-OUTLIER, OUTLIER)
        if self.any_discrete:
            places = self.offsets + (x * self.discrete).long()
            values = scores.masked_fill(self.discrete, 1)
            scores = x.new_zeros(len(x), self.n_scores).scatter_(1, places, values)
        if self.encoder is None:
            return scores, scores
        return scores, self.encoder(self._shaped(x) if self.is_raw else scores).reshape(len(x), -1)

    def _shaped(self, x: Tensor) -> Tree:
        """Observations as their space has them: tensors of floats, or if discrete of integers."""
        everything = np.ones((len(x), self.layout.n_actions), np.int8)
        parts = self.layout.decode(x.cpu().numpy(), everything)
        return mapped(parts, np.ndarray, lambda part: torch.tensor(part, device=x.device))


class Convolutions(nn.Module):
    """Those of the first DQN (Mnih et al. 2013). The shorter outer axis is that of the channels."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape if len(shape) == 3 else (1, *shape)
        self.channels = 1 if self.shape[0] <= self.shape[2] else 3
        first, second = nn.Conv2d(self.shape[self.channels - 1], 16, 8, 4), nn.Conv2d(16, 32, 4, 2)
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.view(len(x), *self.shape).movedim(self.channels, 1))


def _is_image(space: spaces.Space) -> bool:
    shape = space.shape if isinstance(space, spaces.Box) else ()
    return len(shape) in (2, 3) and sorted(shape)[-2] >= LEAST_SIDE
