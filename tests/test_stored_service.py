"""State folders and site folders of earlier releases open whole. Never write these files again.

In 618ae20/service, each site lost its server: it holds an unsent upload, later steps, pending
decisions and a log, and under sums or privacy also rows that wait. The site "gone" was erased and
revoked. What is expected is what the code that wrote the files reported.
"""

import contextlib
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedgym
from fedgym.cli import main
from fedgym.service.config import read_config
from fedgym.service.decisions import Decisions, Retention
from fedgym.service.journal import Journal
from fedgym.service.server import DurableServer

pytestmark = pytest.mark.slow  # they start processes

DATA = Path(__file__).parent / "data"


def copied(name, tmp_path):
    folder = shutil.copytree(DATA / name, tmp_path / "stored")
    return folder, json.loads((folder / "expected.json").read_text())


@pytest.mark.filterwarnings("ignore:.*stayed at the site")
@pytest.mark.parametrize("name", ["rows", "sums", "privacy"])
def test_a_site_and_its_server_go_on_with_all_that_they_held(deployment, tmp_path, name):
    stored, expected = copied(f"618ae20/service/{name}", tmp_path)
    deployment.file, deployment.state = stored / "team.toml", stored / "server"
    assert deployment.samples() == {"gone": 0, "north": expected["held"]}

    site = fedgym.connect(deployment.url, expected["token"], state=stored / "site", timeout=60)
    assert (site.unsent, site.pending) == (expected["unsent"], 3)
    assert site.predict(pd.DataFrame(expected["rows"]))[0].tolist() == expected["predictions"]
    assert site.log().actions.tolist() == expected["actions"]
    assert site.log().rewards.tolist() == expected["rewards"]

    deployment.start()
    for decision in expected["pending"]:
        site.reward(decision, 1)
    stayed = site.close()
    assert stayed <= expected["unsent"] - expected["sealed"] + 3
    assert deployment.held() + stayed == expected["held"] + expected["unsent"] + 3


def test_a_site_of_version_1_delivers_what_it_kept_through_an_outage(deployment, tmp_path):
    stored, expected = copied("v1/outage", tmp_path)
    deployment.file = stored / "team.toml"
    shutil.copytree(stored, deployment.state)
    deployment.cli("token", "revoke", "north")
    with deployment.start().connect("north", state=stored) as agent:
        assert agent.unsent == expected["unsent"]
        assert agent.predict(np.arange(4))[0].tolist() == expected["actions"]
    assert deployment.held() == expected["held"] + expected["unsent"]


def test_what_version_1_stored(tmp_path):
    stored, expected = copied("v1", tmp_path)
    server, journal = DurableServer(read_config(stored / "team.toml"), stored), Journal(stored)
    with contextlib.closing(server), contextlib.closing(journal):
        assert server.server.samples == server.database.status()["sites"]["north"]["samples"] == 10
        assert server.server.latest.q[0].fits[0].theta == pytest.approx(expected["theta"])
        assert journal.read("team")[0]["id"] == server.id
        assert len(journal.read("step")) == 3


def test_what_version_2_stored(tmp_path):
    stored, expected = copied("v2", tmp_path)
    server, journal = DurableServer(read_config(stored / "team.toml"), stored), Journal(stored)
    with contextlib.closing(server), contextlib.closing(journal):
        assert server.server.samples == expected["held"]
        assert server.server.latest.q[0].fits[0].theta == pytest.approx(expected["theta"])
        assert json.loads(journal.read("team")[0]["schema"])["format"] == "fedgym schema"
        assert sum(each.data.n_samples for each in journal.undelivered()) == expected["unsent"]
        decisions = Decisions(journal, Retention(1, time.time))
        assert decisions.answer(expected["pending"], None, 1)[0].action == expected["action"]


def test_uploads_of_version_1_have_no_time_to_go_by(tmp_path, capsys):
    state = str(copied("v1", tmp_path)[0])
    assert main(["forget", "north", "--state", state, "--since", "2020-01-01"]) == 2
    assert main(["forget", "north", "--state", state]) == 0
    said = capsys.readouterr()
    assert "with no times" in said.err
    assert "Erased 10 samples" in said.out
