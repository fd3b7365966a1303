"""From observations of any space to the features that the towers begin with."""

import copy
import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn

from fedgym.agents.deep.weights import mapped
from fedgym.core.observations import Encoder, Leaf
from fedgym.core.types import Tree

OUTLIER = 9.0  # standard scores are clipped here
LEAST_SIDE = 20  # of an image for which a convolution is worth its time


class Inputs(nn.Module):
    """Numbers are standardised, and discrete entries made one-hot. An encoder gets them raw.

    Args:
        encoder: The user's module, if any.
        convolves: Whether, with no such module, images get a CNN.
    """

    discrete: Tensor
    offsets: Tensor

    def __init__(self, layout: Encoder, encoder: nn.Module | None, convolves: bool) -> None:
        super().__init__()
        if not isinstance(encoder, nn.Module | None):
            raise ValueError(f"encoder must be a torch module, got {encoder!r}")
        widths, space = np.maximum(layout.sizes, 1), layout.task.observation_space
        self.layout, self.n_entries, self.n_scores = layout, len(widths), int(widths.sum())
        self.any_discrete = bool(layout.sizes.any())
        self.register_buffer("discrete", torch.tensor(layout.sizes > 0))
        self.register_buffer("offsets", torch.tensor(widths.cumsum() - widths))
        self.is_raw, self.encoder = encoder is not None, copy.deepcopy(encoder)
        if encoder is None and convolves and any(map(_is_image, layout.leaves)):
            self.encoder = SideBySide(layout.leaves)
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


class SideBySide(nn.Module):
    """The default encoder: a CNN for each image, beside the other entries as they are."""

    def __init__(self, leaves: list[Leaf]) -> None:
        super().__init__()
        self.widths = [int(np.maximum(leaf.sizes, 1).sum()) for leaf in leaves]
        self.parts = nn.ModuleList(
            Convolutions(leaf.shape) if _is_image(leaf) else nn.Identity() for leaf in leaves
        )

    def forward(self, x: Tensor) -> Tensor:
        pairs = zip(self.parts, x.split(self.widths, dim=1), strict=True)
        return torch.cat([part(entries).flatten(1) for part, entries in pairs], dim=1)


class Convolutions(nn.Module):
    """Those of the first DQN (Mnih et al. 2013). Colours and stacked frames are all channels."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        _, at = _picture(shape)
        before, after = math.prod(shape[:at]), math.prod(shape[at + 2 :])
        self.shape = before, shape[at], shape[at + 1], after
        first, second = nn.Conv2d(before * after, 16, 8, 4), nn.Conv2d(16, 32, 4, 2)
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.reshape(len(x), *self.shape).movedim(-1, 2).flatten(1, 2))


def _picture(shape: tuple[int, ...]) -> tuple[int, int]:
    """Of the two adjacent axes whose shorter side is longest: that side, and the first axis."""
    sides = map(min, itertools.pairwise(shape))
    return max(((side, axis) for axis, side in enumerate(sides)), default=(0, 0))


def _is_image(leaf: Leaf) -> bool:
    side, _ = _picture(leaf.shape)
    return leaf.start is None and side >= LEAST_SIDE
