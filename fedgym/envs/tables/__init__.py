"""Labelled tables as bandits."""

from fedgym.envs.tables.bandit import DatasetBandit, DigitsBandit

__all__ = ["DatasetBandit", "DigitsBandit"]
