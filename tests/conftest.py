import contextlib

import pytest
from deploying import Deployment
from hypothesis import settings

from fedgym.agents.fitted.client import Client

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def deployment(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Deployment(tmp_path, stack)


@pytest.fixture
def block_episodes(monkeypatch):
    """A list that gains the number of episodes of every block that a client stores."""
    counts, store = [], Client.store_block

    def counting(client, block):
        counts.append(store(client, block))
        return counts[-1]

    monkeypatch.setattr(Client, "store_block", counting)
    return counts
