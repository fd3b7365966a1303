"""Our speed as a ratio to a peer's or to a floor, on the same work and one thread.

Each ratio is of CPU times taken back to back, and is repeated to show its spread.
`make .venv-peers/ready` installs the peers, or PEERS_PYTHON names a Python that has them.
"""

import json
import os
import pickle
import subprocess
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from measure import Missing, make, run_chosen, seeds, sized, spread, timed

import fedgym
from fedgym import registry
from fedgym.agents import AsyncNLinUCB, AsyncNLSVIUCB, QLearning, RandomAgent
from fedgym.core.threads import one_thread

HERE = Path(__file__).parent
PEERS = os.environ.get("PEERS_PYTHON", HERE.parent / ".venv-peers/bin/python")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
REPEATS = 5
ROUNDS = sized(200_000)
ARM_BANDITS = "LinearBandit", "LogisticBandit", "QuadraticBandit", "NeuralBandit"
FINITE_ENVS = "LinearMDP", "QuadraticMDP", "RiverSwim", "CombinationLock", *registry.DISCOUNTED_ENVS


def report(name, ratio, repeats=REPEATS):
    """`ratio(seed)` returns a ratio and a remark on how well each side learnt."""
    ratios, remarks = zip(*map(ratio, seeds(repeats)), strict=True)
    print(f"  {name}: {spread(ratios)}. {remarks[0]}", flush=True)


def peer(name, **data):
    """Its units of work a second, and how well it learnt."""
    if not Path(PEERS).exists():
        raise Missing("it needs the peers: `make .venv-peers/ready`")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "data.npz"), **data)
        command = [PEERS, HERE / "peers.py", name, path]
        work, seconds, quality = json.loads(subprocess.check_output(command, env=ONE_THREAD))
    return work / seconds, quality


def wide_bandit(seed, n=0):
    env = make("LinearBandit", dim=25, n_arms=25)
    rng = np.random.default_rng(seed)
    rounds = env.unwrapped.draw_arms(rng, n), env.unwrapped.theta, rng.normal(0, 0.1, n)
    return env, AsyncNLinUCB(env, n_agents=10, alpha=1, seed=seed), *rounds


def seconds_to_draw(shape, blocks):
    """Unit vectors, by NumPy's own Gaussians."""

    def draw(rng):
        for _ in range(blocks):
            arms = rng.standard_normal(shape, dtype=np.float32)
            arms /= np.sqrt(np.einsum("...i,...i->...", arms, arms))[..., None]

    return timed(draw, np.random.default_rng(0))[0]


def bandit():
    """fedgym.run on LinearBandit(dim=25, n_arms=25), 10 agents, 200,000 rounds"""

    def ours(seed):
        env, team, *_ = wide_bandit(seed)
        return timed(fedgym.run, team, env, episodes=ROUNDS, seed=seed)

    def against_mabwiser(seed):
        arms, theta, noise = wide_bandit(seed, n := sized(3000))[2:]
        rate, regret = peer("mabwiser", arms=arms.astype(float), theta=theta, noise=noise)
        seconds, result = ours(seed)
        remark = f"Regret at {n:,} rounds: ours {result.regret[n - 1]:.1f}, theirs {regret:.1f}"
        return ROUNDS / seconds / rate, remark

    def against_floor(seed):
        return ours(seed)[0] / seconds_to_draw((100, 25, 25), ROUNDS // 100), ""

    report("time ÷ NumPy's for drawing the arms", against_floor)
    report("rounds a second ÷ MABWiser's", against_mabwiser)


def loop():
    """The same agents through act and observe, 50,000 rounds drawn beforehand"""

    def by_hand(rounds, means, noise):
        inverse, moment, regret = np.eye(25) / 0.1, np.zeros(25), 0
        for obs, mean, error in zip(rounds, means, noise, strict=True):
            arms = obs.reshape(25, 25)
            widths = np.sqrt(((arms @ inverse) * arms).sum(axis=1))
            arm = int(np.argmax(arms @ (inverse @ moment) + 0.25 * widths))
            direction = inverse @ arms[arm]
            inverse -= np.outer(direction, direction) / (1 + arms[arm] @ direction)
            moment += (mean[arm] + error) * arms[arm]
            regret += max(mean) - mean[arm]
        return regret

    def ours(team, rounds, means, noise):
        regret, agents = 0, list(team)
        for t, (obs, mean, error) in enumerate(zip(rounds, means, noise, strict=True)):
            arm = agents[t % 10].act(obs)
            agents[t % 10].observe(obs, arm, mean[arm] + error, obs, True, False)
            regret += max(mean) - mean[arm]
        return regret

    def ratio(seed):
        _, team, arms, theta, noise = wide_bandit(seed, sized(50_000))
        data = arms.reshape(len(arms), -1), (arms @ theta).tolist(), noise.tolist()
        (own, regret), (theirs, their_regret) = timed(ours, team, *data), timed(by_hand, *data)
        return own / theirs, f"Regret: ours {regret:.1f}, theirs {their_regret:.1f}"

    report("time ÷ a hand-written LinUCB's", ratio)


def digits():
    """One pass over the digits"""
    env = make("DigitsBandit")
    order = np.random.default_rng(0).permutation(1797)[: (n := sized(1797))]
    data = {"rows": env.unwrapped.contexts[order], "labels": env.unwrapped.answers[order]}
    peers = {name: peer(name, **data) for name in ("river", "vowpal_wabbit")}
    for name, (rate, mistakes) in peers.items():
        print(f"  {name}: {rate:,.0f} rounds a second, {mistakes} mistakes")
    faster = max(peers, key=peers.get)

    for settings in (
        {"n_agents": 1, "alpha": 600, "ridge": 10},
        {"n_agents": 8},
        {"n_agents": 8, "functions": "kernel"},
    ):

        def ratio(seed, settings=settings):
            team = AsyncNLinUCB(env, seed=seed, **settings)
            seconds, result = timed(fedgym.run, team, env, episodes=n, seed=seed)
            return n / seconds / peer(faster, **data)[0], f"{result.regret[-1]:.0f} mistakes"

        report(f"rounds a second ÷ {faster}'s, {settings}", ratio)


def logs():
    """10,000 rows of a log"""

    def ratio(seed):
        env = make("LinearBandit")
        log = fedgym.record(RandomAgent(env), env, sized(10_000), seed=seed)
        fitted, looped = (AsyncNLinUCB(env, seed=seed) for _ in range(2))
        rows = list(zip(log.observations, log.actions, log.rewards, strict=True))
        by_rows = timed(lambda: [looped.observe(*row, None, True, False) for row in rows])[0]
        return timed(fitted.fit, log)[0] / by_rows, ""

    report("fit's time ÷ a loop over observe", ratio)


def seconds_a_step(env):
    """With no agent: actions are drawn beforehand, and episodes restart."""

    def play(actions):
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    env.reset(seed=0)
    n = sized(50_000)
    return (
        timed(play, np.random.default_rng(0).integers(env.action_space.n, size=n).tolist())[0] / n
    )


def mdp():
    """fedgym.run, AsyncNLSVIUCB on LinearMDP, 8 agents, 100,000 episodes"""

    def ratio(seed):
        env = make("LinearMDP")
        team = AsyncNLSVIUCB(env, n_agents=8, seed=seed)
        seconds, result = timed(fedgym.run, team, env, episodes=sized(100_000), seed=seed)
        lake = seconds_a_step(gym.make("FrozenLake-v1"))
        return lake * result.lengths.sum() / seconds, f"Regret {result.regret[-1]:.0f}"

    report("steps a second ÷ FrozenLake's with no agent", ratio)


def random_mdp():
    rng = np.random.default_rng(0)
    return fedgym.FiniteMDP(rng.dirichlet(np.ones(25), (25, 4)), rng.random((25, 4)), 0.9)


def needs(name):
    return {"mdp": random_mdp()} if name == "FiniteMDP" else {}


def q_learning():
    """fedgym.run, QLearning on 25 states and 4 actions, 50 million steps"""
    model = random_mdp()
    env, best = make("FiniteMDP", mdp=model), model.solve().max(axis=1)
    fedgym.run(QLearning(env), env, steps=10)  # loads the compiled loop

    def ratio(seed):
        agent = QLearning(env, seed=seed)
        seconds, _ = timed(fedgym.run, agent, env, steps=(n := sized(5 * 10**7)), seed=seed)
        rate, policy = peer("pymdptoolbox", transitions=model.transitions, rewards=model.rewards)
        ours, theirs = (
            np.mean(model.evaluate(p) / best) for p in (agent.q_values.argmax(1), policy)
        )
        return (
            n / seconds / rate,
            f"Policy's value ÷ V*: ours {ours:.3f}, theirs {theirs:.3f}",
        )

    report("updates a second ÷ pymdptoolbox's", ratio)


def vector():
    """gym.make_vec with 256 copies: steps a second ÷ SyncVectorEnv's"""

    def seconds(name, n, **options):
        envs = gym.make_vec(registry.env_id(name), sized(256), **needs(name), **options)
        envs.reset(seed=0)
        actions = np.random.default_rng(0).integers(2, size=(sized(n), envs.num_envs))
        return timed(lambda: [envs.step(row)[1] for row in actions])[0] / len(actions)

    def one_by_one(name):
        same_step = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        return seconds(name, 60, vectorization_mode="sync", vector_kwargs=same_step)

    for name in (*FINITE_ENVS, "DigitsBandit", *ARM_BANDITS):
        report(name, lambda _, name=name: (one_by_one(name) / seconds(name, 1000), ""))


def growth():
    """Time, and all that a team of 8 holds, for ten times the work"""
    kernel = {"functions": "kernel", "discount": 0.99}
    for env, cls, options, unit, least in (
        (make("LinearBandit"), AsyncNLinUCB, {}, "episodes", 10**5),
        (make("LinearMDP"), AsyncNLSVIUCB, {}, "episodes", 10**4),
        (gym.make("CartPole-v1"), AsyncNLSVIUCB, kernel, "steps", 5000),
        (make("NeuralBandit"), AsyncNLinUCB, {"functions": "neural"}, "episodes", 2000),
    ):
        found = []
        for size in (10, sized(least), 10 * sized(least)):  # the first loads what it needs
            team = cls(env, n_agents=8, seed=0, **options)
            seconds, _ = timed(fedgym.run, team, env, seed=0, progress=False, **{unit: size})
            found.append((seconds, len(pickle.dumps(team))))
        time, memory = np.divide(found[2], found[1])
        print(
            f"  {env.spec.name} {options}, to {size:,} {unit}: time ×{time:.1f}, to "
            f"{seconds:.1f} s; memory ×{memory:.1f}, to {found[2][1] / 1e6:.2f} MB",
            flush=True,
        )


if __name__ == "__main__":
    with one_thread():
        run_chosen(bandit, loop, digits, logs, mdp, q_learning, vector, growth)
