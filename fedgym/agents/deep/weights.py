"""Between torch's tensors and the arrays that messages and checkpoints hold."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch

from fedgym.core.types import Array, Tree


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draws on the CPU and on `device` follow `seed`, and leave the program's own as they were."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        for each in (torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus)):
            each.manual_seed(seed)
        yield


def flat(parameters: Iterable[torch.Tensor]) -> Array:
    return torch.cat([each.detach().reshape(-1) for each in parameters]).cpu().numpy()


def set_flat(parameters: list[torch.Tensor], weights: Array) -> None:
    if len(weights) != sum(sizes := [each.numel() for each in parameters]):
        raise ValueError("these weights are of another network: pass the encoder that trained them")
    parts = torch.tensor(weights).split(sizes)
    for each, part in zip(parameters, parts, strict=True):
        each.data.copy_(part.reshape(each.shape))


def as_arrays(tree: Tree) -> Tree:
    return mapped(tree, torch.Tensor, lambda tensor: tensor.detach().cpu().numpy().copy())


def as_tensors(tree: Tree) -> Tree:
    return mapped(tree, np.ndarray, torch.tensor)


def mapped(tree: Tree, kind: type, convert: Callable[[Tree], Tree]) -> Tree:
    if isinstance(tree, dict):
        return {key: mapped(item, kind, convert) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(mapped(item, kind, convert) for item in tree)
    return convert(tree) if isinstance(tree, kind) else tree
