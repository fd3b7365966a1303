"""The one setting of the deep team, for all envs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    hidden: int = 128  # in each of a tower's two layers
    levels: int = 5  # of each dimension of a Box of actions
    waves: int = 32  # for each action
    frequency: float = 2.8  # of the waves, over a single number
    most_width: float = 3.0  # with no data at all. A new state among known ones has about 1

    learning_rate: float = 1e-3
    batch: int = 64
    updates_per_step: float = 0.5
    updates_per_backup: int = 16  # for which targets are worked out at once
    block: int = 8  # steps in a row, along which a return is traced
    trace: float = 0.9  # λ
    gap: float = 0.8  # advantage learning widens the gaps between actions 1/(1 − gap) times
    explored_weight: float = 0.2  # of an exploring step in Q's loss: they stray, and err the most
    haste: int = 7  # H's horizon is this many times shorter than Q's
    curiosity_discount: float = 0.97  # of U
    curiosity_gap: float = 0.5
    average_rate: float = 0.005  # how far the network that `predict` uses follows at each update

    exploring: tuple[float, float] = 0.1, 0.7  # the share of steps, where widths are 0 and 1
    fading: float = 30_000  # steps, after which the same widths earn a smaller share
    bonus: float = 0.5  # of a width, in units of Q's spread, in the other steps
    hasty_steps: int = 40  # that follow H, at the start of half of the other spells
    boredom: float = 0.2  # what an exploring action loses each time that a spell repeats it
    epsilon: float = 0.05

    updates_at_a_site: float = 1.0  # for each step, since averaging takes some of their effect away
    least_rows: int = 8  # in an upload
    least_steps: int = 100  # behind an update of the weights
    least_news: float = 1 / 16  # that a step counts for in the trigger: Q learns from any step


SETTINGS = Settings()
