"""Wild values, faulty sites and drift."""

import gymnasium as gym
import numpy as np
import pytest
from deploying import connect
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from helpers import arms_task, assert_same_result, make
from hypothesis import given
from hypothesis import strategies as st

import fedgym
from fedgym import agents
from fedgym.agents import AsyncNLinUCB, Federation
from fedgym.agents.lsvi.statistics import Transitions

slow = pytest.mark.slow
TASK = fedgym.Task(spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2), 1, input_norm=1.4)
COINS = fedgym.Task(spaces.Discrete(1), spaces.Discrete(2), 1)
PROBES = np.random.default_rng(1).normal(size=(200, 2))


def serve(sites, rounds, report=lambda site, x, action, reward: [(x, action, reward)], seed=0):
    """The sign of the first input is the label."""
    rng = np.random.default_rng(seed)
    for _ in range(rounds):
        for number, site in enumerate(sites):
            action = site.act(x := rng.normal(size=2))
            for seen, played, paid in report(number, x, action, float(action == (x[0] > 0))):
                site.observe(seen, played, paid, seen, True, False)


def accuracy(agent):
    return np.mean(agent.predict(PROBES)[0] == (PROBES[:, 0] > 0))


@given(st.integers(0, 39), st.sampled_from([999, -999, 1e9, 20]), st.sampled_from([TASK, COINS]))
def test_a_model_is_that_of_the_rows_without_the_wild_one(place, wild, task):
    rng = np.random.default_rng(place)
    x = rng.normal(size=(40, 2)) if task is TASK else np.zeros(40, int)
    rows = list(zip(x, np.arange(40) % 2, np.arange(40) // 2 % 2, strict=True))
    found = []
    for extra in ([], [(x[0], 0, wild)]):
        team = AsyncNLinUCB(task, functions="linear" if task is TASK else "tabular", alpha=0)
        for seen, action, reward in rows[:place] + extra + rows[place:]:
            team.observe(seen, action, reward, seen, True, False)
        found.append((*np.ravel(team.estimate(x[1])), team.beta))
    assert found[1] == pytest.approx(found[0])
    assert (team.wild, team.steps_taken) == (1, 41)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[("Federation", {"functions": name}) for name in ("kernel", "logistic", "quadratic")],
        *[("Federation", options) for options in ({"share": "sums"}, {"personal": True})],
        *[(name, {}) for name in ("AsyncThompson", "AsyncSquareCB", "FedLinUCB", "AsyncLinUCB")],
        *[(name, {}) for name in ("DisLinUCB", "Independent", "Pooled")],
    ],
)
def test_every_bandit_agent_bears_a_wild_first_reward_and_a_wild_input(name, options, caplog):
    team, first = getattr(agents, name)(TASK, n_agents=2, seed=0, **options), np.array([-1.0, 0])
    team[0].observe(first, 1, 1e9, first, True, False)
    team[0].observe(1e7 * first, 1, 1, first, True, False)
    serve(team, 120)
    assert accuracy(team[0]) > 0.85
    assert "wild" in caplog.text


@pytest.mark.parametrize("task", [TASK, COINS])
def test_a_wild_reward_in_a_long_log_spoils_no_sum(task):
    rng = np.random.default_rng(0)
    x, actions = rng.normal(size=(3000, 2)), rng.integers(2, size=3000)
    log = fedgym.Log(x if task is TASK else 0 * actions, actions, np.append(actions[1:], 1e6))
    team = Federation(task, functions="linear" if task is TASK else "tabular").fit(log)
    assert np.abs(team.estimate(log.observations[:1])[0] - 0.5).max() < 0.6
    assert team.wild == 1


def test_nothing_is_held_within_a_stated_range_or_in_the_textbooks_algorithm():
    stated = fedgym.Task(spaces.Discrete(1), spaces.Discrete(2), 1, reward_limits=(0, 1000))
    for team in (Federation(stated, alpha=0), Federation(COINS, alpha=0, beta=1, ridge=1)):
        for reward in [0, 1] * 10 + [999]:
            team.observe(0, 0, reward, 0, True, False)
        assert team.estimate(0)[0][0] > 40


@slow
def test_a_rare_prize_is_found_and_learnt_at_its_worth():
    rng, team = np.random.default_rng(0), Federation(COINS, n_agents=4, seed=0)
    for round_ in range(40_000):
        action = team[round_ % 4].act(0)
        reward = 1000 * (rng.random() < 0.01) if action else rng.normal(5)
        team[round_ % 4].observe(0, action, reward, 0, True, False)
    assert team.estimate(0)[0] == pytest.approx([5, 10], rel=0.3)


FAULTS = {
    "cents": lambda x, action, reward: [(x, action, 100 * reward)],
    "reversed": lambda x, action, reward: [(x, action, 1 - reward)],
    "stuck": lambda x, action, reward: [(x, action, 0)],
    "flood": lambda x, action, reward: [(np.array([1.0, 0.3]), 0, 1)] * 20,
}


def faulty(fault):
    return lambda site, *row: [row] if site else FAULTS[fault](*row)


@slow
@pytest.mark.parametrize("share", ["rows", "sums"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_site_is_set_aside_and_taken_back_once_it_is_mended(fault, share, tmp_path):
    team = Federation(TASK, n_agents=5, share=share, seed=0)
    serve(team, 400, faulty(fault))
    assert (team.set_aside, team.changes) == ([0], [])
    assert accuracy(team[1]) > 0.88
    team.save(tmp_path / "team")
    serve(team := fedgym.load(tmp_path / "team"), 2000, seed=1)
    assert (team.set_aside, team.changes) == ([], [])
    assert accuracy(team[0]) > 0.88


@slow
def test_a_site_that_came_first_with_most_of_the_data_has_one_vote():
    team = Federation(TASK, n_agents=4, alpha=0.01, seed=0)
    serve([team[0]], 3000, faulty("reversed"))
    serve(team, 300, faulty("reversed"))
    assert team.set_aside == [0]
    assert accuracy(team[1]) > 0.9 > 0.1 > accuracy(team[0])


@pytest.mark.parametrize("bad", [0, 2, 4, None])
@pytest.mark.parametrize("report", [lambda r: 1 - r, lambda r: 100 * r])
def test_a_faulty_site_is_found_in_a_log(bad, report):
    rng, sites = np.random.default_rng(0), np.arange(2000) % 5
    x, actions = rng.normal(size=(2000, 2)), rng.integers(2, size=2000)
    rewards = 1.0 * (actions == (x[:, 0] > 0))
    log = fedgym.Log(x, actions, np.where(sites == bad, report(rewards), rewards), sites=sites)
    team = Federation(TASK, n_agents=5).fit(log)
    assert team.set_aside == ([] if bad is None else [bad])
    assert accuracy(team) > 0.95


@slow
def test_honest_sites_with_other_inputs_and_volumes_stay():
    rng, team = np.random.default_rng(0), Federation(TASK, n_agents=4, seed=0)
    for site in rng.choice(4, 4000, p=[0.7, 0.1, 0.1, 0.1]).tolist():
        action = team[site].act(x := rng.normal(size=2) * (site + 1) / 2 + [site - 1, 0])
        team[site].observe(x, action, action * x[0] + rng.normal(), x, True, False)
    assert (team.set_aside, team.changes) == ([], [])


@slow
@pytest.mark.parametrize("options", [{}, {"share": "sums"}, {"personal": True}, {"n_agents": 1}])
def test_it_forgets_after_a_change(options, caplog):
    env = make("LinearBandit", change_at=2000)
    team = Federation(env, **{"n_agents": 4, "seed": 0} | options)
    ours, never = (
        np.diff(fedgym.run(each, env, episodes=5000, seed=0).regret[[2000, -1]])
        for each in (team, AsyncNLinUCB(env, n_agents=4, seed=0))
    )
    assert (len(team.changes), team.set_aside) == (1, [])
    assert ours < never / 5
    assert "rewards have changed" in caplog.text


def test_both_drivers_and_a_loaded_team_notice_a_change_alike(tmp_path):
    env = make("LogisticBandit", change_at=600)
    team = Federation(env, n_agents=3, seed=0)
    fedgym.run(team, env, episodes=600, seed=0)
    team.save(tmp_path / "team")
    loaded = fedgym.load(tmp_path / "team")
    quick = fedgym.run(team, env, episodes=1800, seed=1)
    assert_same_result(quick, fedgym.run(loaded, gym.Wrapper(env), episodes=1800, seed=1))
    assert len(team.changes) == 1


@pytest.mark.parametrize("functions", ["linear", "tabular"])
def test_a_sample_counts_for_half_after_a_half_life(functions):
    team = Federation(COINS, functions=functions, half_life=400, alpha=0, beta=1, ridge=1e-9)
    rewards = np.tile([0.0, 2.0], 500) + np.linspace(0, 0.2, 1000)
    for reward in rewards:
        team.observe(0, 0, reward, 0, True, False)
    weights = 0.5 ** (np.arange(1000)[::-1] / 400)
    values, widths = team.estimate(0)
    assert values[0] == pytest.approx(np.average(rewards, weights=weights), abs=0.003)
    assert widths[0] ** -2 == pytest.approx(weights.sum(), rel=0.1)
    assert team.steps_taken == 1000


@slow
@pytest.mark.parametrize("share", ["rows", "sums"])
def test_a_half_life_follows_slow_drift(share):
    env = make("LinearBandit", drift=1 / 4000)
    teams = Federation(env, n_agents=3, half_life=200, share=share), AsyncNLinUCB(env, n_agents=3)
    ours, never = (fedgym.run(each, env, episodes=6000, seed=0).regret[-1] for each in teams)
    assert ours < never / 3


@slow
def test_memory_does_not_grow_with_sites_times_features_squared(tmp_path):
    sizes, rng = [], np.random.default_rng(0)
    for n in (60, 180):
        team = Federation(arms_task(1, 200, input_norm=14), n_agents=2, seed=0)
        x, features = rng.normal(size=(400, 200)), team.method.features
        sums = features.sums(
            Transitions.of(np.zeros(400, int), x, np.zeros(400, int), x[:, 0]),
            team.server.latest.units,
        )
        for site in range(n):
            team.server.add(site, sums.scaled(1))
        team.save(tmp_path / "team")
        sizes.append((tmp_path / "team").stat().st_size)
    assert max(sizes) < 40 * 8 * features.n_features**2


@pytest.mark.parametrize("name", ["Linear", "Logistic", "Quadratic", "Neural"])
def test_a_bandit_changes_when_it_is_told_to(name):
    def regrets(**options):
        env = make(f"{name}Bandit", **options)
        return np.array(
            [env.reset(seed=None if t else 0) and env.step(0)[4]["regret"] for t in range(20)]
        )

    same = np.isclose(regrets(change_at=10), plain := regrets())
    assert same[:10].all() and same[10:].sum() < 3
    assert 0 < np.abs(regrets(drift=0.001) - plain).max() < 0.06
    check_env(make(f"{name}Bandit", change_at=3, drift=0.1).unwrapped)


@slow
def test_status_and_metrics_name_a_site_that_is_set_aside(deployment):
    task = "[task]\nn_actions = 2\nn_features = 2\nhorizon = 1\ninput_norm = 1.4"
    deployment.file.write_text(f'agent = "Federation"\n{task}')
    deployment.start()
    sites = [deployment.connect(name, seed=0) for name in ("north", "south", "east", "west")]
    serve(sites, 400, faulty("reversed"))
    metrics = sites[0].connection.http.get("/metrics").text
    assert 'fedgym_site_set_aside{site="north"} 1' in metrics
    deployment.kill()
    assert deployment.start().cli("status").count("(set aside)") == 1
    assert "north (set aside)" in deployment.cli("status")
    assert accuracy(connect(deployment.url, deployment.token, timeout=60)) > 0.9


def test_two_wild_rewards_in_one_sites_log_cost_only_themselves():
    rng, sites = np.random.default_rng(0), np.arange(4000) % 4
    x, actions = rng.normal(size=(4000, 2)), rng.integers(2, size=4000)
    rewards = np.where(np.isin(np.arange(4000), [103, 2003]), 999, actions == (x[:, 0] > 0))
    team = Federation(TASK, n_agents=4).fit(fedgym.Log(x, actions, rewards, sites=sites))
    assert (team.wild, team.set_aside) == (2, [])
    assert accuracy(team) > 0.95


@slow
def test_two_wild_rewards_in_one_batch_do_not_condemn_a_site():
    team = Federation(TASK, n_agents=4, share="sums", seed=0)
    serve(team, 100)
    for x in PROBES[:2]:
        team[0].observe(x, 1, 999, x, True, False)
    serve(team, 300, seed=1)
    assert team.set_aside == []
    assert np.abs(team.estimate(PROBES)[0]).max() < 3


@slow
@pytest.mark.parametrize("seed", range(3))
def test_rare_clicks_raise_no_alarm(seed):
    rng, team = np.random.default_rng(seed), Federation(TASK, n_agents=5, seed=seed)

    def click(site, x, action, right):
        return [(x, action, rng.random() < 0.01 + 0.02 * right)]

    serve(team, 2000, click, seed)
    assert (team.set_aside, team.changes) == ([], [])


def linear_rounds(team, sites, rng, theta=1.0, size=1.0):
    for site in sites:
        action = team[site].act(x := size * rng.normal(size=2))
        reward = (2 * action - 1) * theta * x[0] + 0.1 * rng.normal()
        team[site].observe(x, action, reward, x, True, False)


def test_a_late_site_with_large_inputs_and_rewards_to_match_is_believed():
    rng, team = np.random.default_rng(0), Federation(TASK, n_agents=4, seed=0)
    linear_rounds(team, [0, 1, 2] * 300, rng)
    linear_rounds(team, [3] * 300, rng, size=12)
    assert team.set_aside == []
    assert team.wild < 10


@slow
def test_sites_that_hardly_played_do_not_outvote_a_change():
    rng, team = np.random.default_rng(0), Federation(TASK, n_agents=7, seed=0)
    linear_rounds(team, [3, 4, 5, 6] * 10 + [0, 1, 2] * 400, rng)
    linear_rounds(team, [0, 1, 2] * 200, rng, theta=-1)
    assert (len(team.changes), team.set_aside) == (1, [])
    assert accuracy(team) < 0.1


@slow
@pytest.mark.parametrize(("theta", "kept"), [(-1, 500), (1, 0)])
def test_after_a_change_a_long_upload_counts_if_it_fits(theta, kept):
    rng, team = np.random.default_rng(0), Federation(TASK, n_agents=4, seed=0)
    linear_rounds(team, [0, 1, 2, 3] * 300, rng)
    team.exchange(3)
    linear_rounds(team, [0, 1, 2] * 300, rng, theta=-1)
    before, x = team.server.data.rewards.n_samples, rng.normal(size=(500, 2))
    team.fit(fedgym.Log(x, np.ones(500, int), theta * x[:, 0], sites=np.full(500, 3)))
    assert team.server.data.rewards.n_samples - before == kept
