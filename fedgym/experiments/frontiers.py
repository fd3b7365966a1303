"""Regret for a given number of messages or bytes: Table 1's teams, at many thresholds each."""

from pathlib import Path

from fedgym.core.types import Keywords
from fedgym.experiments.comparing import Comparison, compare
from fedgym.experiments.table1 import ALL_AT_ONCE, FAMILIES, Family
from fedgym.experiments.tuned import tuned_settings

ALPHAS = (1 / 32, 1 / 8, 1 / 2, 2, 8, 32, 128)
SYNC_THRESHOLDS = (0.5, 2, 8, 32, 128, 512, 2048)


def frontiers(out: Path, quick: bool) -> list[Comparison]:
    return [
        compare(
            family.envs,
            _swept(name, family, every=3 if quick else 1),
            episodes=family.episodes // (50 if quick else 1),
            seeds=1 if quick else 5,
            out=out / name,
        )
        for name, family in FAMILIES.items()
    ]


def _swept(name: str, family: Family, every: int) -> dict[str, tuple[str, Keywords]]:
    agents = {}
    for label, (source, arguments) in family.teams().items():
        setting = "threshold" if source in ALL_AT_ONCE else "alpha"
        for value in (SYNC_THRESHOLDS if source in ALL_AT_ONCE else ALPHAS)[::every]:
            chosen = arguments | tuned_settings(name, label) | {setting: value}
            agents[f"{label}({setting}={value:g})"] = source, chosen
    return agents
