"""The neural class of version 2 under a discount, as the deep team.

Its Q-network has the shape of today's first tower, and so keeps its values. How to convert it
depends on the task, so this is done once the team is built, with the parts of its `method`.
"""

import numpy as np

from fedgym.core.types import Array, Tree


def upgraded(old: Tree, method: Tree) -> Tree:
    """A team's state or any part of it. What is not of version 2 stays as it is."""
    keys = old if isinstance(old, dict) else ()
    if hasattr(old, "q"):
        return _weights(old, method)
    if hasattr(old, "played"):
        return _recording({"parts": [old], "rows": []}, method).take()
    if "parts" in keys:
        return method.snapshot(_recording(old, method))
    if "spent_at" in keys:
        learner = method.snapshot(method.new_learner(0, method.seed, None))
        return learner | {name: upgraded(old[name], method) for name in ("model", "unsent")}
    if "data" in keys and "latest" in keys:
        return _server(old, method)
    if "clients" in keys:
        old = old | {"functions": None, "exploration": method.exploration}
        for client in old["clients"]:
            client["learner"], outbox = upgraded(client["learner"], method), client["outbox"]
            outbox["uploads"] = [(name, upgraded(data, method)) for name, data in outbox["uploads"]]
        old["servers"] = [upgraded(each, method) for each in old["servers"]]
    return old


def _server(old: Tree, method: Tree) -> Tree:
    server, weights = method.new_aggregator(), _weights(old["latest"], method)
    server.trainer.networks, server.trainer.units = [weights] * 2, weights.units.copy()
    if old["data"]["rows"]:
        server.add("", rows := upgraded(old["data"]["rows"], method))
        for piece in method.upload_rules.pieces(rows, 2**20):
            server.trainer.replay.add(piece)
    server.waiting, server.version = [], weights.version
    return method.snapshot(server)


def _weights(model: Tree, method: Tree) -> Tree:
    fresh, task, sizes = method.first.copy(), method.layout.task, method.layout.sizes
    old, scaling = model.q[0].fits[0], model.units.scaling
    if not isinstance(old, dict):  # it had no data
        return fresh.weights(model.version)
    (w1, b1, w2, b2, w3, b3), n = old["layers"], task.n_actions
    to_q = old["scale"] * np.vstack([np.ones(n), np.eye(n) - 1 / n])
    # Old inputs had no clock, and had the numbers before the one-hot entries.
    widths, used = np.maximum(sizes, 1), np.arange(len(sizes)) >= task.clock
    numbers = np.flatnonzero(used & (sizes == 0))
    one_hot = np.flatnonzero((used & (sizes > 0)).repeat(widths))
    rows = np.append((widths.cumsum() - widths)[numbers], one_hot)
    first = np.zeros((widths.sum(), len(b1)))
    first[rows] = w1 * old["gain"] / scaling.length
    q, head = np.vstack([w3, b3]) @ to_q, np.zeros((len(b2) + 1, 1))
    head[-1] = model.units.baseline / (1 - method.discount)
    spreads, centre, spread = fresh.parts_of_units()
    for tensor, values in (
        (fresh.first[:, : len(b1)], np.vstack([first, b1])),
        (fresh.second[0], np.vstack([w2, b2])),
        (fresh.q, np.hstack([head, q] * 2)),
        (spreads, np.array([old["scale"], 0])),
        (centre, _placed(scaling.centre, numbers, np.zeros(len(sizes)))),
        (spread, _placed(scaling.spread, numbers, np.ones(len(sizes)))),
    ):
        tensor.data.copy_(fresh.tensor(values))
    return fresh.weights(model.version)


def _recording(unsent: Tree, method: Tree) -> Tree:
    """A row that was counted comes so many times."""
    rows, layout = [], method.layout
    for part in unsent["parts"]:
        legal = [None] * part.n_rows if part.next_legal is None else part.next_legal
        paid = part.reward / part.count
        columns = part.played, part.action, paid, part.next_state, part.continues, legal
        for count, *row in zip(part.count.astype(int), *columns, strict=True):
            rows += [row] * count
    rows += [row[1:] for row in unsent["rows"]]

    def x_of(state: Array) -> Array:
        sizes = layout.sizes[int(layout.task.clock) :]
        entries = state if np.ndim(state) else np.unravel_index(state, sizes)
        return np.append(np.zeros(len(layout.sizes) - len(sizes)), entries)

    recording = method.new_recording()
    for state, action, reward, following, goes_on, mask in rows:
        step = x_of(state), action, float(reward), x_of(following), mask, not goes_on, False
        recording.append(step)
    return recording


def _placed(values: Array, places: Array, into: Array) -> Array:
    into[places] = values[: len(places)]
    return into
