import pytest
from helpers import make

from fedgym.agents import FedAsynQ
from fedgym.experiments.comparing.entries import AgentMaker, Entry


class Forwarding(FedAsynQ):
    def __init__(self, env, **options):
        self.level = options.pop("level", 0)
        super().__init__(env, **options)


def built(source, **arguments):
    return AgentMaker(Entry(source, arguments))(make("HardQLearning"), 3, 7, {"episodes": 5})


def test_a_subclass_that_takes_options_gets_the_team_size_and_the_seed():
    team = built(Forwarding, epsilon=0.3, level=2)
    assert (team.n_agents, team.seed, team.epsilon, team.level) == (3, 7, 0.3, 2)


@pytest.mark.parametrize("source", ["FedAsynQ", Forwarding])
def test_a_misspelt_keyword_is_an_error_that_lists_the_right_ones(source):
    with pytest.raises(ValueError, match=r"no argument 'epsilno'.*epsilon"):
        built(source, epsilno=0.3)
