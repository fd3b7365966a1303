"""The other libraries' side of speed.py. It runs in their own environment, without fedgym.

python peers.py NAME DATA.npz    prints [units of work, CPU seconds, how well it learnt]
"""

import json
import sys
import time

import numpy as np


def mabwiser(arms, theta, noise):
    """One ridge model for all arms, scored on each arm's vector: the same LinUCB as ours."""
    from mabwiser.mab import MAB, LearningPolicy

    bandit = MAB([0], LearningPolicy.LinUCB(alpha=0.25, l2_lambda=0.1))
    bandit.fit([0], [0.0], np.zeros((1, len(theta))))
    chosen, start = [], time.process_time()
    for offered, error in zip(arms, noise, strict=True):
        arm = int(np.argmax([scores[0] for scores in bandit.predict_expectations(offered)]))
        bandit.partial_fit([0], [offered[arm] @ theta + error], offered[arm][None])
        chosen.append(arm)
    seconds, means = time.process_time() - start, arms @ theta
    return len(arms), seconds, (means.max(axis=1) - means[range(len(arms)), chosen]).sum()


def river(rows, labels):
    from river.bandit import LinUCBDisjoint

    policy, arms = LinUCBDisjoint(alpha=150, beta=15, seed=0), list(range(10))
    contexts = [dict(enumerate([*row, 3.0])) for row in rows.tolist()]
    mistakes, start = 0, time.process_time()
    for context, label in zip(contexts, labels.tolist(), strict=True):
        arm = policy.pull(arms, context=context)
        policy.update(arm, context, float(arm == label))
        mistakes += arm != label
    return len(rows), time.process_time() - start, mistakes


def vowpal_wabbit(rows, labels):
    from vowpalwabbit import Workspace

    learner = Workspace("--cb_explore 10 --epsilon 0.02 --cb_type dm -l 0.5 --quiet")
    lines = ["| " + " ".join(f"p{i}:{x:.3f}" for i, x in enumerate(row) if x) for row in rows]
    uniforms = np.random.default_rng(0).random(len(rows))
    mistakes, start = 0, time.process_time()
    for line, label, uniform in zip(lines, labels.tolist(), uniforms, strict=True):
        chances = learner.predict(line)
        arm = min(int(np.cumsum(chances).searchsorted(uniform)), 9)
        learner.learn(f"{arm + 1}:{-int(arm == label)}:{chances[arm]} {line}")
        mistakes += arm != label
    return len(rows), time.process_time() - start, mistakes


def pymdptoolbox(transitions, rewards):
    from mdptoolbox.mdp import QLearning

    learner = QLearning(transitions.swapaxes(0, 1), rewards, 0.9, n_iter=100_000)
    start = time.process_time()
    learner.run()
    return learner.max_iter, time.process_time() - start, learner.policy


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**np.load(sys.argv[2]))))
