"""PettingZoo envs that let a team play any Gymnasium env."""

from fedgym.wrappers.lockstep import LockStep
from fedgym.wrappers.participation import AsyncParticipation, step_and_observe

__all__ = ["AsyncParticipation", "LockStep", "step_and_observe"]
