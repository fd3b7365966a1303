"""When a client with a frozen policy starts an exchange."""

import math

from fedgym.agents.fitted.client import Client
from fedgym.agents.fitted.policy import TOLERANCE


class WidthTrigger:
    """Σ width² ≥ α at some step: eqs. 4 and 8.

    No trigger fires while `client.spent` is below its `threshold`, which lets a client play
    a block of episodes between tests.
    """

    def __init__(self, alpha: float) -> None:
        self.threshold = alpha * (1 - TOLERANCE)

    def fires(self, client: Client) -> bool:
        return max(client.spent.tolist()) >= self.threshold


class DeterminantTrigger(WidthTrigger):
    """det(A + ΔA)/det(A) > 1 + α at some step.

    A row adds at most its width² to the log of that ratio. So `client.spent` bounds the log,
    and determinants are needed only when the bound says that they might matter.
    """

    def __init__(self, alpha: float) -> None:
        self.threshold = math.log1p(alpha) * (1 + TOLERANCE)

    def fires(self, client: Client) -> bool:
        if super().fires(client) and (unsent := client.unsent()):
            client.spent = client.space.log_ratios(client.policy, unsent)
        return client.spent.max() > self.threshold
