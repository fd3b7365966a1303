"""`AsyncDQN` with its one setting, beside Stable-Baselines3.

It needs `pip install gymnasium[box2d] minigrid minatar`. Settings may be chosen on the first set
of envs, with seeds from 100. The second is only for reporting.

ENVS=lock,Taxi runs only those envs, and DEVICE=cuda our networks on a GPU.
Each run is added to results/deep.jsonl as it ends, and is not made again: delete that file after
a change to the learner.
"""

import json
import os
import tempfile
import time
from pathlib import Path

import control
import gymnasium as gym
import numpy as np
from measure import QUICK, make, pole, run_chosen, seeds, sized, spread

import fedgym
from fedgym.agents import AsyncDQN, FedAvg
from fedgym.experiments.figures import COLOURS, panels, save_figure
from fedgym.experiments.parallel import in_parallel
from fedgym.experiments.running.evaluation import greedy_return

SEEDS = seeds(5)
DEVICE = os.environ.get("DEVICE", "cpu")
SCRATCH = tempfile.TemporaryDirectory()  # a quick run leaves nothing
ROOT = Path(SCRATCH.name if QUICK else ".")
RUNS = ROOT / "results/deep.jsonl"


def grid(name):
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make(f"MiniGrid-{name}-v0"))


def minatar(game):
    from minatar.gym import BaseEnv

    return gym.wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 2500)


CHOSEN_ON = {  # the env of a seed, the greedy return to reach, and the steps to reach it in
    "lock": (lambda s: make("CombinationLock", instance_seed=s), 0.9, 10_000),
    "wide lock": (
        lambda s: make("CombinationLock", dim=64, noise=0.1, instance_seed=s),
        0.9,
        50_000,
    ),
    "DeepSea": (lambda s: make("DeepSea", size=20, instance_seed=s), 0.9, 50_000),
    "DoorKey": (lambda s: grid("DoorKey-5x5"), 0.9, 20_000),
    "LavaGap": (lambda s: grid("LavaGapS5"), 0.8, 20_000),
    "CliffWalking": (lambda s: gym.make("CliffWalking-v1", max_episode_steps=100), -17, 10_000),
    "MountainCarContinuous": (lambda s: gym.make("MountainCarContinuous-v0"), 90, 20_000),
    "Pendulum": (lambda s: gym.make("Pendulum-v1"), -200, 10_000),
    "CartPole": (lambda s: gym.make("CartPole-v1"), 475, 20_000),
    "MountainCar": (lambda s: gym.make("MountainCar-v0"), -115, 20_000),
    "Acrobot": (lambda s: gym.make("Acrobot-v1"), -100, 20_000),
    "LunarLander": (lambda s: gym.make("LunarLander-v3"), 200, 80_000),
    "Breakout": (lambda s: minatar("breakout"), 9, 200_000),
}
HELD_OUT = {  # the first five have sparse rewards
    "Empty-8x8": (lambda s: grid("Empty-8x8"), 0.9, 20_000),
    "DistShift1": (lambda s: grid("DistShift1"), 0.9, 20_000),
    "FrozenLake": (lambda s: gym.make("FrozenLake-v1"), 0.6, 20_000),
    "FrozenLake8x8": (lambda s: gym.make("FrozenLake8x8-v1", is_slippery=False), 1, 20_000),
    "RiverSwim": (lambda s: make("RiverSwim"), 2.7, 20_000),
    "Taxi": (lambda s: gym.make("Taxi-v4"), 5, 20_000),
    "QuadraticMDP": (lambda s: make("QuadraticMDP"), 3.4, 20_000),
    "LinearMDP": (lambda s: make("LinearMDP"), 3.5, 20_000),
}
ENVS = CHOSEN_ON | HELD_OUT
EPISODES = {  # of a look, if not 10. One is enough where nothing is random
    **dict.fromkeys(HELD_OUT, 30),
    **dict.fromkeys(("CliffWalking", "Empty-8x8", "DistShift1", "FrozenLake8x8"), 1),
}
BUDGETS = {"rows": 2, "weights": 4}  # times one agent's: a quarter or a half for each of eight


def among(names):
    chosen = "lock,FrozenLake,CartPole" if QUICK else os.environ.get("ENVS")
    return [name for name in names if name in (chosen or name).split(",")]


def kept(work, *arguments):
    """What `work` returned, now or in an earlier run."""
    key = [work.__name__, *arguments]
    for line in RUNS.read_text().splitlines() if RUNS.exists() else ():
        if (found := json.loads(line))["key"] == key:
            return found
    found = {"key": key} | work(*arguments)
    RUNS.parent.mkdir(exist_ok=True)
    with RUNS.open("a") as file:
        file.write(json.dumps(found) + "\n")
    return found


def curve(name, way, seed):
    """The greedy return after each tenth of one agent's budget, until it reaches the goal.

    Args:
        way: "ours" for one agent, "rows" or "weights" for eight, or SB3's "DQN" or "PPO".
    """
    build, goal, budget = ENVS[name]
    budget = sized(budget, 100)
    env, judge, stride, steps, returns = build(seed), build(seed), budget // 10, [], []
    if way in ("DQN", "PPO"):
        if len(env.observation_space.shape) > 1:  # too small an image for SB3's CNN
            env, judge = map(gym.wrappers.FlattenObservation, (env, judge))
        zoo = control.zoo_settings(env.spec.id) if way == "DQN" else {}
        agent = fedgym.sb3_model(way, env, seed=seed, **zoo)
        budget = sized(control.ZOO[env.spec.id][0], 100) if zoo else budget
    else:
        team = {"n_agents": 8, "share": way} if way in BUDGETS else {}
        agent = AsyncDQN(env, seed=seed, device=DEVICE, **team)
        budget *= BUDGETS.get(way, 1)
    start = time.process_time()

    def look(taken):
        nonlocal start
        before = time.process_time()
        steps.append(int(taken))
        returns.append(greedy_return(agent, judge, seed, sized(EPISODES.get(name, 10))))
        start += time.process_time() - before

    def goes_on(progress):
        if progress.steps >= stride * (len(returns) + 1):
            look(progress.steps)
        return not returns or returns[-1] < goal

    fedgym.run(agent, env, steps=budget, seed=seed, callback=goes_on, progress=False)
    if returns[-1] < goal and steps[-1] < budget:  # the budget ended within an episode
        look(budget)
    return {"steps": steps, "returns": returns, "seconds": time.process_time() - start}


def runs(name, way="ours"):
    return in_parallel(kept, [(curve, name, way, seed) for seed in SEEDS])


def best(found):
    return spread([max(each["returns"]) for each in found])


def to_goal(name, found, n_agents=1):
    """The median of each agent's steps, and in how many runs the goal was reached."""
    reached = [each["returns"][-1] >= ENVS[name][1] for each in found]
    steps = np.where(reached, [each["steps"][-1] / n_agents for each in found], np.inf)
    return f"{np.median(steps):,.0f} ({sum(reached)} of {len(found)})"


def chosen_on():
    """The best greedy return of ten looks, and the steps to the goal"""
    for name in among(CHOSEN_ON):
        (_, goal, budget), found = ENVS[name], runs(name)
        print(f"  {name}, {goal} in {budget:,}: {best(found)}; {to_goal(name, found)}", flush=True)


def held_out():
    """The best greedy return of ten looks, and the steps to the goal"""
    for name in among(HELD_OUT):
        for way in ("ours", "DQN", "PPO"):
            goal, found = ENVS[name][1], runs(name, way)
            print(f"  {name}, {goal}, {way}: {best(found)}; {to_goal(name, found)}", flush=True)


def teams():
    """Each agent's steps to the goal: alone, and one of eight with rows and with weights"""
    for name in among(("lock", "DoorKey", "Pendulum", "LunarLander")):
        for way, n_agents in (("ours", 1), ("rows", 8), ("weights", 8)):
            print(f"  {name}, {way}: {to_goal(name, runs(name, way), n_agents)}", flush=True)


def on_poles(way, setting, seed):
    """Of "weights" with this alpha, or of "FedAvg" with this period and the Zoo's DQN."""
    envs = [pole(length) for length in (0.25, 0.5, 0.75, 1)]
    if way == "FedAvg":
        zoo = control.zoo_settings("CartPole-v1")
        team = FedAvg(envs, "DQN", sync_period=setting, seed=seed, **zoo)
    else:
        team = AsyncDQN(envs[0], n_agents=4, share=way, alpha=setting, device=DEVICE, seed=seed)
    fedgym.run(team, envs, steps=sized(40_000), seed=seed, progress=False)
    return {"return": greedy_return(team, envs, seed), "megabytes": team.traffic.bytes / 1e6}


def tuned(way, settings, megabytes=np.inf):
    """The setting with the best return on seed 100 within so many bytes, and its bytes."""
    settings = settings[: sized(len(settings))]
    trials = in_parallel(kept, [(on_poles, way, setting, 100) for setting in settings])
    merits = [
        (each["megabytes"] <= megabytes, each["return"], -each["megabytes"]) for each in trials
    ]
    chosen = merits.index(max(merits))
    return settings[chosen], trials[chosen]["megabytes"]


def poles():
    """The greedy return and the megabytes after 10,000 steps at each of four CartPoles"""
    period, megabytes = tuned("FedAvg", (256, 512, 1024))  # the Zoo's DQN trains every 256 steps
    alpha, _ = tuned("weights", (30, 100, 300), megabytes)
    for way, setting in (("weights", alpha), ("weights", None), ("FedAvg", period)):
        found = in_parallel(kept, [(on_poles, way, setting, seed) for seed in SEEDS])
        figures = (spread([each[key] for each in found]) for key in ("return", "megabytes"))
        print(f"  {way}, {setting or 'the default alpha'}:", "; ".join(figures), flush=True)


def speed():
    """CPU seconds to the goal, and for 20,000 steps. DQN has the Zoo's settings and budget"""
    for name in among(("CartPole", "MountainCar", "Acrobot")):
        for way in ("ours", "DQN"):
            found = runs(name, way)
            seconds = spread([each["seconds"] for each in found])
            pace = spread([20_000 * each["seconds"] / each["steps"][-1] for each in found])
            print(f"  {name}, {way}: {seconds} for {to_goal(name, found)}; {pace}", flush=True)


def figure():
    """The held-out envs' curves, in docs/figures/deep.png"""
    drawn, axes = panels(4, 2, size=(2.8, 2.4))
    for name, panel in zip(among(HELD_OUT), axes, strict=False):
        for way, colour in zip(("ours", "DQN", "PPO"), COLOURS, strict=False):
            for seed, each in enumerate(runs(name, way)):
                label = None if seed else {"ours": "AsyncDQN"}.get(way, way)
                steps, returns = np.array(each["steps"]) / 1000, each["returns"]
                panel.plot(steps, returns, color=colour, linewidth=1, alpha=0.8, label=label)
                if returns[-1] >= ENVS[name][1]:
                    panel.plot(steps[-1], returns[-1], "o", color=colour, markersize=5)
        panel.axhline(ENVS[name][1], color="black", linestyle=":", linewidth=0.8)
        panel.set(title=name, xlim=(0, 21))
    drawn.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    drawn.supxlabel("thousands of steps")
    drawn.supylabel("greedy return")
    (folder := ROOT / "docs/figures").mkdir(parents=True, exist_ok=True)
    save_figure(drawn, folder / "deep.png")


if __name__ == "__main__":
    run_chosen(chosen_on, held_out, teams, poles, speed, figure)
