"""How a `Federation` learns: by least-squares value iteration, or by deep Q-learning."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from fedgym.agents.served import SiteLearner, SiteServer, UploadRules
from fedgym.core.types import Tree
from fedgym.federation.privacy import Noise
from fedgym.federation.seams import Link


class Method(ABC):
    """It makes the learners and the server, and holds what they have in common.

    Attributes:
        functions, exploration: Parts whose state a checkpoint holds.
        alpha: The trigger's threshold, unless the user sets one.
        batch: The least number of rows in a sum, where only sums leave a site.
        counts_steps: Whether the policy depends on a step that observations do not show.
        fits_in_turn: Whether each site fits its part of a log from the model so far.
    """

    functions: Tree = None
    exploration: Tree
    upload_rules: UploadRules
    alpha: float
    ridge: float | None = None
    batch: int | None = None
    counts_steps = fits_in_turn = False

    @abstractmethod
    def new_learner(self, index: int, seed: int, noise: Noise | None) -> SiteLearner: ...

    @abstractmethod
    def new_aggregator(self) -> SiteServer: ...

    @abstractmethod
    def wrap(self, link: Link, learner: SiteLearner, index: int) -> Link: ...

    def upgraded(self, stored: Tree) -> Tree:
        """What an older release stored, where migrating it needs the team itself."""
        return stored

    def storable(self, state: Tree) -> Tree:
        """A team's snapshot, without what no file can hold."""
        return state

    def complete(self, stored: Tree, learners: Sequence[Tree], servers: Sequence[Tree]) -> None:  # noqa: B027
        """Make again what `storable` left out."""
