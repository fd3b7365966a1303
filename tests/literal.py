"""Algorithms 1 and 2 as the paper writes them: lists of samples, and a fresh inverse each time."""

import numpy as np

from fedgym.core.randomness import generator


def ridge_fit(xs, ys, dim, ridge):
    """Eq. 5, and eq. 6 for a linear class."""
    inverse = np.linalg.inv(ridge * np.eye(dim) + sum(np.outer(x, x) for x in xs))
    theta = inverse @ sum((x * y for x, y in zip(xs, ys, strict=True)), np.zeros(dim))
    return (lambda x: theta @ x), (lambda x: np.sqrt(x @ inverse @ x))


def argmax(scores, rng):
    tied = [a for a, score in enumerate(scores) if score >= max(scores) - 1e-9 * abs(max(scores))]
    return tied[int(rng.random() * len(tied))]


def algorithm_1(env, schedule, arms_of, dim, alpha, beta, ridge, seed):
    """Returns the actions and the rounds in which somebody talked."""
    agents = range(max(schedule) + 1)
    ties = [generator(seed, "ties", m) for m in agents]
    held = [(lambda x: 1.0, ridge_fit([], [], dim, ridge)[1]) for _ in agents]  # line 3
    local, server, actions, talks = [[] for _ in agents], [], [], []
    for t, m in enumerate(schedule):
        arms, (f, width) = arms_of(env.reset(seed=None if t else seed)[0]), held[m]
        actions.append(argmax([f(x) + beta * width(x) for x in arms], ties[m]))  # line 6
        local[m].append((arms[actions[-1]], env.step(actions[-1])[1]))  # line 7
        if sum(width(x) ** 2 for x, _ in local[m]) >= alpha:  # line 8
            server, local[m] = server + local[m], []  # lines 9 and 11
            held[m] = ridge_fit(*zip(*server, strict=True), dim, ridge)  # lines 12 to 15
            talks.append(t)
    return actions, talks


def algorithm_2(env, schedule, features, horizon, alpha, beta, ridge, seed):
    """`features[s][a]` is φ(s, a)."""
    agents, dim = range(max(schedule) + 1), features.shape[2]
    ties = [generator(seed, "ties", m) for m in agents]
    blank = ridge_fit([], [], dim, ridge)[1]
    held = [[(lambda x, h=h: horizon - h, blank) for h in range(horizon)] for _ in agents]
    local, server, actions, talks = [[] for _ in agents], [], [], []

    def q(stage, s):
        return [stage[0](x) + beta * stage[1](x) for x in features[s]]

    for k, m in enumerate(schedule):
        s = env.reset(seed=None if k else seed)[0][1]
        for h in range(horizon):
            actions.append(argmax(q(held[m][h], s), ties[m]))  # line 7
            (_, following), reward, *_ = env.step(actions[-1])
            local[m].append((h, features[s][actions[-1]], reward, following))
            s = following
        spent = [
            sum(held[m][h][1](x) ** 2 for i, x, *_ in local[m] if i == h) for h in range(horizon)
        ]
        if max(spent) >= alpha:  # line 10
            server, local[m], stages = server + local[m], [], []
            for h in reversed(range(horizon)):  # lines 15 to 18
                rows = [row for row in server if row[0] == h]
                futures = [max(q(stages[0], row[3])) if stages else 0 for row in rows]
                targets = [row[2] for row in rows] + np.clip(futures, 0, horizon - h - 1)
                stages.insert(0, ridge_fit([row[1] for row in rows], targets, dim, ridge))
            held[m] = stages
            talks.append(k)
    return actions, talks


def linear_baseline(kind, env, schedule, level, beta, ridge, seed, dim):
    """FedLinUCB, Async-LinUCB or DisLinUCB, with determinants. Returns actions and messages."""
    agents = range(max(schedule) + 1)
    ties = [generator(seed, "ties", m) for m in agents]
    server = np.hstack([ridge * np.eye(dim), np.zeros((dim, 1))])  # [A | b]
    known, unsent = [server.copy() for _ in agents], [0 * server for _ in agents]
    rounds, actions, messages = [0] * len(agents), [], 0

    def ratio(above, below):
        return np.linalg.det(above[:, :-1]) / np.linalg.det(below[:, :-1])

    for t, m in enumerate(schedule):
        arms = env.reset(seed=None if t else seed)[0].reshape(-1, dim).astype(float)
        own = known[m] + unsent[m] * (kind != "FedLinUCB")
        inverse, start = np.linalg.inv(own[:, :-1]), float(not own[:, -1].any())
        scores = [start + x @ inverse @ own[:, -1] + beta * np.sqrt(x @ inverse @ x) for x in arms]
        actions.append(a := argmax(scores, ties[m]))
        unsent[m] = unsent[m] + np.outer(arms[a], [*arms[a], env.step(a)[1]])
        rounds[m] += 1
        grown = ratio(known[m] + unsent[m], known[m])
        if kind == "DisLinUCB":
            if rounds[m] * np.log(grown) > level:
                server = server + sum(unsent)
                known, unsent = [server] * len(agents), [0 * server] * len(agents)
                rounds, messages = [0] * len(agents), messages + 2 * len(agents)
        elif grown > 1 + level:
            server, known[m], unsent[m] = server + unsent[m], known[m] + unsent[m], 0 * server
            stale = [j for j in agents if ratio(server, known[j]) > 1 + level]
            for j in [m] if kind == "FedLinUCB" else stale:
                known[j], messages = server, messages + 1
            messages += 1
    return actions, messages
