"""The paper's two algorithms."""

from collections.abc import Callable
from typing import Any

from fedgym.agents.base import arguments_of
from fedgym.agents.fitted.team import FrozenTeam

Beta = float | str | Callable[[int], float] | None


class AsyncNLinUCB(FrozenTeam):
    """Asynchronous UCB with a nonlinear function class (Algorithm 1).

    Act    a = argmax f(a) + β·width(a)        line 6
    Talk   when Σ width² ≥ α                   eq. 4
    Learn  f = argmin Σ (r − f(a))²            eq. 5

    Args:
        env: A Gymnasium env or a `fedgym.Task`. Every step is taken as a round of its own.
        functions: "linear", "tabular", "logistic", "quadratic", "kernel", "neural", an instance
            from `fedgym.agents.functions`, a scikit-learn regressor or a torch module.
        alpha: The trigger's threshold, or "theory" for 1/M². Larger talks less.
        beta: Multiplies the width: a number, a function of the server's sample count, or
            "theory", which reads `total_episodes`, `delta` and `noise`.
        ridge: Added to the Gram matrix. Left at None, these three suit the class and the task.
        download_on_join: Whether an agent downloads before its first round.
    """

    bandit = True

    def __init__(
        self,
        env: Any,
        *,
        n_agents: int = 1,
        functions: Any = "linear",
        alpha: float | str | None = None,
        beta: Beta = None,
        ridge: float | None = None,
        download_on_join: bool = False,
        total_episodes: int | None = None,
        delta: float = 0.05,
        noise: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(**arguments_of(locals()))


class AsyncNLSVIUCB(FrozenTeam):
    """Asynchronous least-squares value iteration with optimism (Algorithm 2).

    Act    a = argmax Q_h(s, ·)                             line 7
    Talk   when Σ width_h² ≥ α at some step h               eq. 8
    Learn  Q_h = fit(r + V_{h+1}) + β·width_h, h = H … 1    eqs. 9, 11

    Args:
        discount: If set, one Q serves all steps, for long or open-ended episodes. A task with
            no horizon lends its own. The other arguments are `AsyncNLinUCB`'s.
    """

    def __init__(
        self,
        env: Any,
        *,
        n_agents: int = 1,
        functions: Any = "linear",
        alpha: float | str | None = None,
        beta: Beta = None,
        ridge: float | None = None,
        download_on_join: bool = False,
        discount: float | None = None,
        total_episodes: int | None = None,
        delta: float = 0.05,
        noise: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(**arguments_of(locals()))
