"""Bringing an older checkpoint up to the current version, one version at a time."""

import copy
import warnings
from collections.abc import Mapping

from fedgym.agents.functions import FunctionClass
from fedgym.core.codec import Tree

AGENTS_OF_VERSION_1 = {
    *("AsyncNLinUCB", "AsyncNLSVIUCB", "Independent", "Pooled", "RandomAgent"),
    *("LinUCB", "LSVIUCB", "FedLinUCB", "AsyncLinUCB", "DisLinUCB", "AsyncCoopLSVIUCB", "CoopLSVI"),
    *("QLearning", "DoubleQLearning", "FedAsynQ", "SyncQLearning", "FedSynQ"),
    *("VarianceReducedQLearning", "RobustValueIteration"),
}
SETTLED_IN_VERSION_1 = {"defaults": 1}


def upgraded(body: Tree, version: int) -> Tree:
    for step in [_from_version_1][version - 1 :]:
        body = step(body)
    return body


def fit_for(body: Tree, passed: Mapping[str, object]) -> dict[str, object]:
    """The code that is passed again, as the stored state needs it.

    Under version 1, a subclass of a class of ours learnt by its base's `fit` and `width`. What
    was stored of it may be sums, from which its own could not learn. So it goes on as it was.
    """
    functions = passed.get("functions")
    if not isinstance(functions, FunctionClass) or functions.portable:
        return dict(passed)
    bases = [base for base in type(functions).__mro__ if getattr(base, "portable", False)]
    servers = body["state"].get("servers")
    if not (bases and servers) or isinstance(servers[0]["policy"], int):
        return dict(passed)
    name = type(functions).__name__
    warnings.warn(
        f"this team learnt by {bases[0].__name__}'s fit and width, not {name}'s own, and goes on "
        "with those. Train a new team to use yours",
        stacklevel=4,
    )
    inherited = ("fit", "width", "oracle", "portable", "learns_from_sums")
    stand_in = copy.copy(functions)
    stand_in.__class__ = type(
        name, (type(functions),), {k: getattr(bases[0], k) for k in inherited}
    )
    return {**passed, "functions": stand_in}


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
        state["tables_seen"] = []
        state["clients"] = [client(old) for old in state["clients"]]
        state["servers"] = [server(old) for old in state["servers"]]
    if "hub" in state:
        state["hub"] = server(state["hub"])
        state["outboxes"] = [client(old) for old in state["outboxes"]]
    module = "fedgym" if body["agent"] in AGENTS_OF_VERSION_1 else None
    return body | {"module": module, "settled": SETTLED_IN_VERSION_1, "state": state}
