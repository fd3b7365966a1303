"""Bringing an older checkpoint up to the current version, one version at a time."""

import numpy as np

from fedgym.core.types import Tree

AGENTS_OF_VERSION_1 = {
    *("AsyncNLinUCB", "AsyncNLSVIUCB", "Independent", "Pooled", "RandomAgent"),
    *("LinUCB", "LSVIUCB", "FedLinUCB", "AsyncLinUCB", "DisLinUCB", "AsyncCoopLSVIUCB", "CoopLSVI"),
    *("QLearning", "DoubleQLearning", "FedAsynQ", "SyncQLearning", "FedSynQ"),
    *("VarianceReducedQLearning", "RobustValueIteration"),
}


def upgraded(body: Tree, version: int) -> Tree:
    for step in [_from_version_1, _from_version_2][version - 1 :]:
        body = step(body)
    return body


def server_of_version_2(old: Tree) -> Tree:
    """The state of a server of least-squares value iteration, which a database may hold too."""
    state = {"data": _buffer(old["memory"]), "latest": old["policy"], "own": {}, "sweeps": 40}
    state |= {"stored_history": None, "series": {}, "onsets": {}, "audits": {}}
    state |= {"stale": [], "changes": []}
    state["log"] = [(site, ending_a_log(data, logged)) for site, data, logged in old["log"]]
    if "likeliest" in old:
        state["stored_sites"] = {site: _buffer(own) for site, own in old["stored_sites"].items()}
        state |= {"precision": old["likeliest"], "error_saved": old["error_saved"]}
    return state


def ending_a_log(data: Tree, logged: bool | None) -> Tree:
    """Version 2 said this beside the rows."""
    is_logged_rows = logged and hasattr(data, "step")
    return type(data)(**vars(data) | {"ends_log": True}) if is_logged_rows else data


def settled_of_version_2(settled: Tree, functions: Tree) -> Tree:
    """It says outright what a team got by being old, or by its class."""
    settled = settled | {"deep": "waves" in functions}
    if settled["deep"]:  # it took an image as a vector of floats
        settled["images"] = False
    if settled.pop("defaults", 1) == 1:  # it had a fixed ridge, and so raw inputs and rewards
        settled["normalises"] = False
    return settled


def arguments_of_version_2(arguments: Tree, functions: Tree) -> Tree:
    """The deep team has no ridge, and its β is on another scale."""
    unset = {"ridge", "beta"} & set(arguments) if "waves" in functions else ()
    return arguments | dict.fromkeys(unset)


def _from_version_1(body: Tree) -> Tree:
    """Clients gain an outbox, and servers a memory and the ids of the uploads that they hold."""

    def client(old: Tree) -> Tree:
        unsent = {"rows": old["rows"], "parts": old["parts"]}
        outbox = unsent | {"sealed": [], "uploads": 0, "released": 0}
        return old | {"outbox": outbox, "spent": old["spent"].tolist()}

    def server(old: Tree) -> Tree:
        log = [(0, data, False) for data in old["log"]]
        return {"memory": {"data": old["data"]}, "policy": old["policy"], "log": log, "held": {}}

    state = dict(body["state"])
    if "planner" in state:
        state["exploration"] = state["trigger"] = {}
        state["clients"] = [client(old) for old in state["clients"]]
        state["servers"] = [server(old) for old in state["servers"]]
    if "outboxes" in state:
        state["hub"] = server(state["hub"])
        state["outboxes"] = [client(old) for old in state["outboxes"]]
    module = "fedgym" if body["agent"] in AGENTS_OF_VERSION_1 else None
    return body | {"module": module, "settled": {}, "state": state}


def _from_version_2(body: Tree) -> Tree:
    """Every team becomes clients with learners, and a server."""
    old, nothing = body["state"], np.empty(0, np.uint64)
    state = old | {"learnt": {"ids": nothing, "prints": nothing}}
    state["traffic"] = old["traffic"] | {"bytes_up": 0, "bytes_down": 0}
    if "q" in old and ("streams" in old or "rng" in old):  # a subclass may save a q of its own
        state |= _tables(old)
    if "planner" in old:
        state |= _value_iteration(old)
        state["planned_episodes"] = body["arguments"].get("total_episodes")
        body = body | {"settled": settled_of_version_2(body["settled"], old["functions"])}
        body["arguments"] = arguments_of_version_2(body["arguments"], old["functions"])
    return body | {"state": state}


def _client(learner: Tree, received: str = "", **counts: Tree) -> Tree:
    link: Tree = {"received": received}
    link = link | {"link": link | {"link": link}}  # however many wrappers it has
    blank = {"episodes": 0, "samples": 0, "in_episode": False, "joined": True}
    outbox = {"uploads": [], "n_uploads": 0}
    return {"learner": learner, "link": link, "outbox": outbox} | blank | counts


def _tables(old: Tree) -> Tree:
    q, n_agents = old["q"], len(old.get("streams", old["q"]))
    shared = old.get("server", np.zeros(q.shape[1:]))
    learners = [
        {"q": own, "downloaded": shared, "offered": old.get("offered", shared > np.inf).copy()}
        for own in np.split(q, n_agents)
    ]
    for m, stream in enumerate(old.get("streams", [])):
        visits = old.get("visits", np.zeros(q.shape, np.int64))[m : m + 1]
        learners[m] |= {"updates": np.split(old["updates"], n_agents)[m], "visits": visits}
        learners[m] |= {"random": stream, "coins": old.get("coins")}
    since_sync = old.get("since_sync", np.zeros(n_agents, int)).tolist()
    clients = [_client(own, samples=n) for own, n in zip(learners, since_sync, strict=True)]
    return {"learners": learners, "clients": clients, "servers": [{"parameters": shared}]}


def _value_iteration(old: Tree) -> Tree:
    servers, clients = [server_of_version_2(each) for each in old["servers"]], []
    for m, each in enumerate(old["clients"]):
        outbox, held = each["outbox"], old["servers"][m % len(servers)]["held"]
        learner = {"model": each["policy"], "random": each["ties"], "unsent": _unsent(outbox)}
        learner |= {"spent_at": each["spent"], "step": each["step"]}
        blank = {"memory": {"data": None}, "policy": each["policy"], "log": []}
        learner |= {"surprise": np.zeros(2), "fresh": [], "news": 0.0}
        learner["own"] = server_of_version_2(blank)
        samples = len(outbox["rows"]) + sum(part.n_samples for part in outbox["parts"])
        counts = {"episodes": each["episodes"], "samples": samples, "joined": each["joined"]}
        if "outboxes" in old:
            own = old["outboxes"][m]
            unshared = _unsent(own["outbox"])
            learner |= {"own": servers[m], "unshared": unshared, "shared": own["policy"]}
            counts["episodes"] = own["episodes"]
        sealed = {"uploads": outbox["sealed"], "n_uploads": outbox["uploads"]}
        clients.append(_client(learner, held.get(m, ""), **counts, outbox=sealed))
    lacks = [
        {"rows": [], "parts": [each] if each else [], "n_sent": 0} for each in old.get("lacks", [])
    ]
    servers = [server_of_version_2(old["hub"])] if "outboxes" in old else servers
    own_trigger = old.get("trigger") or None
    return {"clients": clients, "servers": servers, "lacks": lacks, "own_trigger": own_trigger}


def _unsent(outbox: Tree) -> Tree:
    held = {"rows": outbox["rows"], "parts": outbox["parts"], "n_sent": outbox["released"]}
    return held | {"refused": [], "kept": None, "tried": {}, "times": []}


def _buffer(memory: Tree) -> Tree:
    """For any kind of buffer. Rows that were kept beside sums are in those sums already."""
    data, recent = memory["data"], memory.get("recent")
    if data is None or hasattr(data, "step"):
        state = {"rows": data, "sums": None, "n_summed": 0, "gone": np.zeros(1)}
    else:
        state = {"rows": recent, "sums": data, "n_summed": recent.n_rows if recent else 0}
        state["gone"] = data.count
    return state | {"variance": memory.get("variance")}
