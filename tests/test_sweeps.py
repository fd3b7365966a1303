import shutil
import warnings
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import clinic_table, make

import fedgym
from fedgym.agents import CoopLSVI, DisLinUCB, FedLinUCB, RandomAgent
from fedgym.cli import main
from fedgym.experiments.comparing import plot
from fedgym.experiments.comparing.entries import AgentMaker, Entry

pytestmark = pytest.mark.slow  # they start processes

V1 = Path(__file__).parent / "data/v1"
RELEASED = Path(__file__).parent / "data/618ae20/comparison"
SMALL = "LinearBandit(dim=3)"


def regret_of(cls, seed, episodes=100, **arguments):
    env = make("LinearBandit", dim=3, instance_seed=seed)
    team = cls(env, seed=seed, **arguments)
    return fedgym.run(team, env, episodes=episodes, seed=seed).regret[-1]


def drawn(axes):
    """The (x, y) of each line with error bars, by label."""
    return {bars.get_label(): bars.lines[0].get_xydata().tolist() for bars in axes.containers}


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("runs/*")}


class SetsItsOwn(CoopLSVI):
    def __init__(self, env, **options):
        super().__init__(env, total_episodes=777, **options)


@pytest.mark.parametrize(
    ("entry", "budget", "told"),
    [
        (Entry("CoopLSVI"), {"episodes": 300}, 300),
        (Entry("CoopLSVI"), {"steps": 1500}, 300),  # of five steps each
        (Entry("CoopLSVI", {"total_episodes": 50}), {"episodes": 300}, 50),
        (Entry(SetsItsOwn), {"episodes": 300}, 777),
    ],
)
def test_an_agent_is_told_the_budget_unless_the_user_set_it(entry, budget, told):
    env = make("LinearMDP", horizon=5)
    expected = CoopLSVI(env, n_agents=4, total_episodes=told).threshold
    assert AgentMaker(entry)(env, 4, 0, budget).threshold == expected


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    agents = ["FedLinUCB(alpha=0.1)", "FedLinUCB(alpha=4)", "LinUCB"]
    return fedgym.compare(SMALL, agents, episodes=100, seeds=2, n_agents=[1, 4], out=out), out


def test_what_varies_is_a_column(sweep):
    comparison, out = sweep
    runs = pd.read_csv(out / "runs.csv").set_index(["algorithm", "alpha", "n_agents", "seed"])
    assert len(runs) == len(comparison.runs) == 12
    found = runs.loc[("FedLinUCB", 4, 4, 1), "regret"]
    assert found == pytest.approx(regret_of(FedLinUCB, 1, n_agents=4, alpha=4))
    assert len(stamps(out)) == 10  # LinUCB has no team, and is run once
    for name in ("summary", "curves"):
        assert {"n_agents", "alpha"} < set(pd.read_csv(out / f"{name}.csv"))
    assert (out / "regret-by-n_agents.pdf").exists()


def test_a_plot_averages_over_seeds_alone(sweep):
    comparison, _ = sweep
    means = comparison.runs.groupby(["agent", "n_agents"])["regret"].mean()
    (axes,) = comparison.plot(x="n_agents", y="regret").axes
    expected = {agent: [[m, means[agent, m]] for m in (1, 4)] for agent in means.index.levels[0]}
    assert drawn(axes) == expected
    assert len({bars.lines[0].get_marker() for bars in axes.containers}) == 3
    swept, alone = comparison.plot(x="alpha", hue="n_agents").axes
    assert (swept.get_title(), alone.get_title()) == (f"{SMALL}, FedLinUCB", f"{SMALL}, LinUCB")
    assert drawn(swept)["M = 4"] == [[a, means[f"FedLinUCB(alpha={a})", 4]] for a in (0.1, 4)]


def test_any_columns_can_be_plotted_and_others_are_named(sweep, tmp_path):
    comparison, out = sweep
    settings = ["n_agents", "alpha", "agent", "algorithm"]
    for x in [None, "bytes", *settings]:
        for hue in {None, *settings} - {x}:
            assert comparison.plot(x, "regret", hue).axes[0].has_data()
    with pytest.raises(ValueError, match=r"x must be one of .*'alpha'.*got 'beta'"):
        comparison.plot(x="beta")
    with pytest.raises(ValueError, match="greedy_return is unknown"):
        comparison.plot(x="alpha", y="greedy_return")
    command = ["plot", str(out), "--x", "alpha", "--y", "bytes", "--out", str(tmp_path / "a.svg")]
    assert main(command) == 0
    assert "<svg" in (tmp_path / "a.svg").read_text()


def test_the_latex_table_has_envs_across_and_the_best_in_bold(tmp_path):
    envs = {"A": SMALL, "B": "QuadraticBandit(dim=2)"}
    fedgym.compare(envs, ["random", "LinUCB"], episodes=200, seeds=1, out=tmp_path)
    rows = [line.split(" & ") for line in (tmp_path / "table.tex").read_text().splitlines()]
    assert rows[2][1:] == [r"\multicolumn{2}{c}{A}", r"\multicolumn{2}{c}{B} \\"]
    bold = {row[0]: ["textbf" in cell for cell in row[1:]] for row in rows[5:7]}
    assert bold == {"RandomAgent": [False] * 4, "LinUCB": [True, False, True, False]}


def test_a_folder_grows_by_the_new_runs_alone(tmp_path):
    fedgym.compare(SMALL, "FedLinUCB", episodes=100, seeds=1, out=tmp_path)
    before = stamps(tmp_path)
    command = ["compare", "--env", SMALL, "--agent", "DisLinUCB", "--agent", "FedLinUCB"]
    command += ["--episodes", "100", "--seeds", "2", "--n-agents", "2,8", "--out", str(tmp_path)]
    assert main(command) == 0
    assert len(stamps(tmp_path)) == 8
    assert before.items() < stamps(tmp_path).items()
    regret = plot(tmp_path).runs.set_index(["agent", "n_agents", "seed"])["regret"]
    assert regret["FedLinUCB", 8, 0] == regret_of(FedLinUCB, 0, n_agents=8)
    assert regret["DisLinUCB", 2, 1] == regret_of(DisLinUCB, 1, n_agents=2, total_episodes=100)
    with pytest.raises(ValueError, match="its 'FedLinUCB' is another"):
        fedgym.compare(SMALL, {"FedLinUCB": "LinUCB"}, episodes=100, out=tmp_path)


def test_swapped_run_files_are_noticed(sweep, tmp_path):
    runs = shutil.copytree(sweep[1], tmp_path / "copy") / "runs"
    shutil.copy(runs / "env0-agent0-seed0.npz", runs / "env0-agent1-seed0.npz")
    with pytest.raises(ValueError, match=r"agent1-seed0\.npz is the file of another run"):
        plot(runs.parent)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_folder_of_another_version_is_read_and_never_added_to(version, tmp_path):
    out = shutil.copytree(V1.with_name(version) / "results", tmp_path / "results")
    before = stamps(out), (out / "experiment.json").read_text()
    with pytest.raises(ValueError, match=r"another version of fedgym \(0.1.0\)"):
        fedgym.compare("LinearBandit(dim=2, n_arms=3)", "FedLinUCB", episodes=10, out=out)
    assert (stamps(out), (out / "experiment.json").read_text()) == before
    assert len(plot(out).runs) == 2


def test_where_regret_is_unknown_episodes_are_scored_once_they_end():
    comparison = fedgym.compare("CartPole-v1", "random", steps=400, seeds=1, eval_every=200)
    env = gym.make("CartPole-v1")
    lengths = fedgym.run(RandomAgent(env, n_agents=8, seed=0), env, steps=400, seed=0).lengths
    row = comparison.table.iloc[0]
    assert row["return_per_episode"] == pytest.approx(lengths[:-1].mean())
    assert 10 < row["greedy_return"] < 50
    earned = [lengths[np.cumsum(lengths) <= step].sum() for step in comparison.curves["steps"]]
    assert comparison.curves["return"].tolist() == earned
    assert "greedy_return" in repr(comparison)
    assert len(comparison.evaluations) == 2
    assert comparison.plot(y="greedy_return").axes[0].lines[0].get_xdata().tolist() == [200, 400]


def test_a_table_has_a_row_for_guessing_its_commonest_label():
    table = clinic_table()
    env = ("DatasetBandit", {"data": table, "label": "outcome"})
    comparison = fedgym.compare({"<b>": env}, "random", seeds=1)
    guess = comparison.table.iloc[-1]
    assert guess["agent"] == "commonest label"
    assert guess["regret"] == pytest.approx(table["outcome"].value_counts().min())
    assert "&lt;b&gt;" in comparison._repr_html_()


def test_a_cluster_is_sent_a_table_once_and_says_when_it_has_no_workers():
    from concurrent.futures import ThreadPoolExecutor

    from distributed import LocalCluster
    from processes import wait_for

    env = ("DatasetBandit", {"data": clinic_table(20_000), "label": "outcome"})
    local = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=0, dashboard_address=None, **local) as cluster,
        warnings.catch_warnings(record=True, action="always") as said,
    ):
        options = {"episodes": 5, "seeds": 30, "cluster": cluster.scheduler_address}
        running = ThreadPoolExecutor().submit(fedgym.compare, env, "random", **options)
        wait_for(lambda: any("waiting for workers" in str(each.message) for each in said))
        sizes = [len(cloudpickle.dumps(t.run_spec)) for t in cluster.scheduler.tasks.values()]
        assert sum(sizes) < 2 * max(sizes)
        cluster.scale(1)
        assert len(running.result(120).runs) == 30


def test_a_released_folder_opens_and_plots_with_the_same_numbers(tmp_path):
    out = shutil.copytree(RELEASED, tmp_path / "out", ignore=shutil.ignore_patterns("*.csv"))
    comparison = plot(out)
    for name in ("summary", "runs", "curves", "evaluations", "sites"):
        pd.testing.assert_frame_equal(*(pd.read_csv(at / f"{name}.csv") for at in (out, RELEASED)))
    means = pd.read_csv(RELEASED / "summary.csv").query("env == 'bandit' and alpha == 4")
    lines = drawn(comparison.plot(x="n_agents", y="regret").axes[0])
    assert lines["FedLinUCB(alpha=4)"] == pytest.approx(means[["n_agents", "regret"]].to_numpy())


@pytest.mark.parametrize(("limit", "expected"), [(200, -200), (-1, -400)])
def test_where_no_episode_ends_a_team_is_not_flattered_by_its_short_pieces(limit, expected):
    """Each step costs 1, and the car never arrives."""
    agents = {"team": ("AsyncDQN", {"alpha": 1e9}), "in turns": "random"}
    env = "MountainCar-v0", {"max_episode_steps": limit}
    comparison = fedgym.compare({"car": env}, agents, steps=400, seeds=1)
    assert comparison.table["return_per_episode"].tolist() == [expected] * 2
