"""Warnings for `fedgym status`, about sites whose rewards or inputs are unlike the others'."""

import statistics
from collections.abc import Iterator, Mapping

from fedgym.agents.served import Summary
from fedgym.core.outliers import FAR

ENOUGH = 30  # samples for a mean to say something


def oddities(site: str, summaries: Mapping[str, Summary]) -> Iterator[str]:
    """How a site's values are far from the median of the other sites'."""
    own, others = summaries[site], [each for name, each in summaries.items() if name != site]

    def usual(field: str) -> float | None:
        known = [value for each in others if (value := getattr(each, field)) is not None]
        return statistics.median(known) if known else None

    for field in ("largest_reward", "largest_input"):
        if (typical := usual(field)) and (value := getattr(own, field) or 0) > FAR * typical:
            yield f"its {field.replace('_', ' ')} is {value:g}, and the others' {typical:g}"
    mean = usual("mean_reward")
    span = (usual("highest_reward") or 0) - (usual("lowest_reward") or 0)
    if own.samples < ENOUGH or len(others) < 2:  # of two sites, either could be the odd one
        return
    if own.mean_reward is not None and mean is not None and abs(own.mean_reward - mean) > span / 2:
        yield f"its mean reward is {own.mean_reward:g}, and the others' {mean:g}"
