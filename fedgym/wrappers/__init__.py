"""PettingZoo envs that let a team play any Gymnasium env."""

from fedgym.wrappers.participation import AsyncParticipation, step_and_observe

__all__ = ["AsyncParticipation", "step_and_observe"]
