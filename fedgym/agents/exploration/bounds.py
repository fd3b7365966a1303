"""Playing the best of a confidence bound."""

from fedgym.agents.exploration.base import Exploration
from fedgym.agents.exploration.ties import best_action, best_actions, highest, lowest_tie
from fedgym.agents.fitted.scores import Scores
from fedgym.core.checks import Array
from fedgym.core.randomness import Stream


class Greedy(Exploration):
    """Q = fit."""

    stateless = True


class Pessimism(Exploration):
    """Q = fit − β·width (Jin, Yang and Wang 2021). `predict` keeps the penalty."""

    stateless = True

    def backup(self, scores: Scores) -> Array:
        return scores.values - scores.beta * scores.widths

    def exploit(self, scores: Scores) -> Array:
        return self.backup(scores)


class Optimism(Exploration):
    """Q = fit + β·width: line 6 of Algorithm 1, and eq. 11."""

    stateless = True
    probabilities = Exploration.probabilities  # `act` and `choose` only draw from them quicker

    def backup(self, scores: Scores, widths: Array | None = None) -> Array:
        return scores.values + scores.beta * (scores.widths if widths is None else widths)

    def act(self, scores: Scores, legal: Array | None, random: Stream) -> int:
        return best_action(self.backup(scores), legal, random.next())

    def choose(self, scores: Scores, legal: Array | None, uniforms: Array) -> Array:
        q = self.backup(scores, self.contenders_widths(scores, legal))
        return best_actions(q, legal, uniforms[:, 0])

    def contenders_widths(self, scores: Scores, legal: Array | None) -> Array:
        """The widths, but 0 for an action that even a cheap bound on its width cannot make best."""
        if not scores.has_ceilings:
            return scores.widths
        leaders, top = highest(scores.values, legal)
        hopes = self.backup(scores, scores.ceilings(leaders))
        return scores.widths_where(hopes >= lowest_tie(top))
