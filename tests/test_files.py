"""Paths, saving, and printing in any encoding."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import make

import fedgym
from fedgym.cli import main
from fedgym.core.files import as_path, read_toml, write_atomically

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs modes, links and locks")


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "home"
    assert not (tmp_path / "~").exists()


def test_a_tilde_is_the_home_folder(home):
    env = make("LinearBandit")
    fedgym.agents.LinUCB(env, seed=7).save("~/a.npz")
    assert fedgym.load("~/a.npz").seed == 7
    (home / "a.toml").write_text("a = 1")
    assert read_toml("~/a.toml") == {"a": 1}
    assert main(["token", "add", "north", "--state=~/server"]) == 0
    fedgym.run(fedgym.load("~/a.npz"), env, episodes=1, tensorboard="~/board")
    assert sorted(os.listdir(home)) == ["a.npz", "a.toml", "board", "server"]


@posix
def test_a_name_that_only_starts_with_a_tilde_is_a_name():
    assert str(as_path("~a.npz")) == "~a.npz"


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_keeps_the_mode_and_the_link(mode, tmp_path):
    real, link = tmp_path / "elsewhere/real", tmp_path / "link"
    link.symlink_to(real)
    write_atomically(link, b"old")
    real.chmod(mode)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (b"new", mode)


@posix
def test_the_drafts_of_killed_saves_do_not_pile_up(tmp_path):
    program = (
        "import os, sys; from fedgym.core.files import write_atomically;"
        "os.fsync = lambda _: os._exit(9); write_atomically(sys.argv[1], b'half')"
    )
    write_atomically(tmp_path / "a", b"whole")
    for name in "ab":
        assert subprocess.run([sys.executable, "-c", program, tmp_path / name]).returncode == 9
        assert len(os.listdir(tmp_path)) == 2
    assert (tmp_path / "a").read_bytes() == b"whole"
    write_atomically(tmp_path / "a", b"new")
    assert os.listdir(tmp_path) == ["a"]


@posix
def test_savers_at_the_same_time_do_not_harm_each_other(tmp_path):
    contents = [bytes([n]) * 10_000 for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda content: write_atomically(tmp_path / "a", content), contents))
    assert os.listdir(tmp_path) == ["a"]
    assert (tmp_path / "a").read_bytes() in contents


@posix
def test_the_folder_is_synced_once_the_file_is_in_it(tmp_path, monkeypatch):
    synced, target = [], tmp_path / "a"
    monkeypatch.setattr(os, "fsync", lambda n: synced.append((os.fstat(n).st_ino, target.exists())))
    write_atomically(target, b"new")
    assert synced == [(target.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_commands_print_in_any_encoding(encoding, tmp_path):
    def said(*words):
        command = [sys.executable, "-m", "fedgym", *words]
        return subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": encoding})

    assert b"AsyncNLinUCB" in said("list")
    main(["token", "add", "α−北", "--state", str(tmp_path)])
    assert rb"alpha-\u5317" in said("status", "--state", tmp_path)
