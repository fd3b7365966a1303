"""A download as what the client lacks, or as the whole model in its smallest form."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np

from fedgym.agents.federation.traffic import Record
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.recursive import moved
from fedgym.agents.functions.base import Fit, Model
from fedgym.agents.functions.least_squares import Ellipsoid
from fedgym.agents.functions.shrunk import Shrunk, folded
from fedgym.core.checks import Array
from fedgym.core.codec import stored_as


class Holding(NamedTuple):
    """What a client says of the policy that it holds."""

    version: int
    samples: tuple[int, ...]  # of each head

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(policy.version, tuple(map(int, policy.stages[0].samples)))


@stored_as("Update")
@dataclass(frozen=True, eq=False)
class Update(Record):
    """A policy, less the heads that the client has or can reach by `moves`.

    Attributes:
        moves: For each head that is left out, its rows of `Shrunk.moves`. None if all is sent.
    """

    policy: Policy
    moves: dict[int, Array | None] | None = None


def moves_from(held: Holding | None, policy: Policy) -> dict[int, Array | None] | None:
    """`Update.moves`, for a client that holds this."""
    if held is None or policy.since is None or not policy.since <= held.version <= policy.version:
        return None
    moves: dict[int, Array | None] = {}
    stage = policy.stages[0]
    for head, (width, then) in enumerate(zip(stage.widths, held.samples, strict=True)):
        lacks = int(stage.samples[head] - then)
        if not lacks:
            moves[head] = None
        elif type(width) is Shrunk and 0 < lacks <= min(len(width.moves), width.n_features // 2):
            moves[head] = width.moves[-lacks:]
    return moves


def between(held: Holding | None, policy: Policy) -> Update:
    if held is None or (moves := moves_from(held, policy)) is None:
        return Update(policy)
    if held.version == policy.version:
        return Update(replace(policy, stages=(), scaling=None), {})
    stage = policy.stages[0]
    fits, widths = (
        tuple(None if head in moves else part for head, part in enumerate(parts))
        for parts in (stage.fits, stage.widths)
    )
    rest = Stage(fits, cast(tuple[Model, ...], widths), stage.samples)
    return Update(replace(policy, stages=(rest,), scaling=None), moves)


def applied(update: Update, held: Policy) -> Policy:
    policy = update.policy
    if update.moves is None:
        return policy
    if not policy.stages:
        return held
    (stage,), (old,) = policy.stages, held.stages
    fits: list[Fit] = list(stage.fits)
    widths = list(stage.widths)
    for head, moves in update.moves.items():
        fits[head], widths[head] = old.fits[head], old.widths[head]
        if moves is not None:
            fits[head], widths[head] = moved(fits[head], cast(Shrunk, widths[head]), moves)
    return replace(
        policy, stages=(Stage(tuple(fits), tuple(widths), stage.samples),), scaling=held.scaling
    )


def compacted(update: Update) -> Update:
    """For the wire: widths in single precision, and no vector that is one row's own."""
    widths = {id(width): width for stage in update.policy.stages for width in stage.widths}
    compact = {key: _compact(width) for key, width in widths.items()}  # what is shared stays so
    stages = tuple(
        replace(stage, widths=tuple(compact[id(width)] for width in stage.widths))
        for stage in update.policy.stages
    )
    moves = update.moves and {h: m if m is None else _mixed(m) for h, m in update.moves.items()}
    return Update(replace(update.policy, stages=stages), moves)


def plain(policy: Policy) -> Policy:
    """As version 1 had it. An offset changes no choice."""
    stages = tuple(
        replace(stage, widths=cast(tuple[Model, ...], tuple(map(folded, stage.widths))))
        for stage in policy.stages
    )
    return Policy(stages, policy.beta, policy.scaling, policy.version)


def is_short(width: Shrunk) -> bool:
    """Whether its base and its vectors take less room than a triangle."""
    return not width.base.ndim and len(width.moves) <= width.n_features // 2


def _compact(width: Model) -> Model:
    if isinstance(width, Shrunk):
        if is_short(width):
            return Shrunk(width.base, _mixed(width.moves))
        width = width.folded
    if isinstance(width, Ellipsoid) and width.is_well_rounded:
        return replace(width, root=_single(width.root))
    return width


def _mixed(moves: Array) -> Array:
    """The triangular factor of the vectors, with steps to match. It depends on the models alone."""
    factor = np.asarray(np.linalg.qr(moves, mode="r"))
    return _single(factor * np.where(factor.diagonal() < 0, -1, 1)[:, None])


def _single(array: Array) -> Array:
    """Rounded to single precision, unless its range is too wide for that."""
    sizes = np.abs(array[array != 0])
    fits = not sizes.size or (sizes.max() > 1e-25 and sizes.max() < 1e37)
    return array.astype(np.float32).astype(np.float64) if fits else array
