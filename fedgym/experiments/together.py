"""Drivers for Q-learning agents."""

from typing import Any


def play_q_learning(team: Any, seats: Any, schedule: Any, ledger: Any) -> None:
    return
