"""An experiment on disk: its settings, and a file per finished run."""

import hashlib
import json
import platform
import re
import warnings
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from fedgym.core import codec
from fedgym.core.codec import Tree
from fedgym.core.files import PathLike, as_path, write_atomically
from fedgym.experiments.comparing import grid
from fedgym.experiments.comparing.grid import Description, Key, Settings
from fedgym.experiments.comparing.playing import Outcome

FORMAT, RUN_FORMAT, VERSION = "fedgym results", "fedgym run", 2
MANIFEST = "experiment.json"
SET_ASIDE = "runs-with-the-wrong-budget"
PACKAGES = ("fedgym", "numpy", "scipy", "numba", "gymnasium", "torch", "stable-baselines3")


class Folder:
    """Its `settings` hold all that was ever asked of it, and keys count in those."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.settings = path, settings
        self.of_version_1: list[int] = []  # the agents whose runs were made with its defaults

    @classmethod
    def open(cls, path: PathLike) -> "Folder":
        return cls(as_path(path), _manifest(as_path(path))["settings"])

    @classmethod
    def claim(cls, path: PathLike, asked: Settings) -> "Folder":
        """Start this experiment here, or add it to one that has the same rules."""
        path, versions = as_path(path), _versions()
        if (path / MANIFEST).exists():
            manifest = _manifest(path)
            held, versions = manifest["settings"], manifest.get("packages", versions)
            try:
                folder = cls(path, grid.joined(held, asked))
            except ValueError as error:
                raise ValueError(
                    f"{path} holds a different experiment ({error}): choose another folder"
                ) from None
            folder.of_version_1 = [
                n for n, old in enumerate(held["agents"]) if _had_old_defaults(old)
            ]
            if folder.settings == held:
                return folder
            folder._set_aside_wrong_budgets(held)
        elif path.exists() and any(each.name[0] != "." for each in path.iterdir()):
            raise ValueError(f"{path} holds other files: choose a new or empty folder")
        else:
            folder = cls(path, asked)
        manifest = {"format": FORMAT, "version": VERSION, "settings": folder.settings}
        text = json.dumps(manifest | {"packages": versions}, indent=2)
        write_atomically(path / MANIFEST, text.encode())
        return folder

    def has(self, key: Key) -> bool:
        return self._file(key).exists()

    def write(self, key: Key, outcome: Outcome) -> None:
        stamped = {**outcome, "run": self._fingerprint(key)}
        write_atomically(self._file(key), codec.encode(RUN_FORMAT, VERSION, stamped))

    def read(self, key: Key) -> Outcome:
        try:
            outcome = codec.decode(RUN_FORMAT, VERSION, self._file(key).read_bytes())
            if outcome.pop("run", None) not in (None, self._fingerprint(key)):  # version 1 has none
                raise ValueError("the file of another run")
        except ValueError as error:
            raise ValueError(f"{self._file(key)} is {error}: delete it to run it again") from error
        return outcome

    def warn_of_wrong_budgets(self) -> None:
        for agent in self.settings["agents"]:
            if "told" not in agent and _assumed_another_budget(agent, self.settings):
                warnings.warn(
                    f"in {self.path}, {agent['label']!r} was set for 10,000 episodes and not for "
                    "this budget, which is unfair to it. Compare it again into this folder",
                    stacklevel=4,
                )

    def warn_of_other_defaults(self, coming: Iterable[Key]) -> None:
        for number in sorted({key.agent for key in coming} & set(self.of_version_1)):
            if any(self.path.glob(f"runs/env*-agent{number}-*.npz")):
                warnings.warn(
                    f"the runs of {self.settings['agents'][number]['label']!r} in {self.path} had "
                    "the defaults of version 1, and its new ones have today's. To have one kind, "
                    "use a new folder",
                    stacklevel=3,
                )

    def _set_aside_wrong_budgets(self, before: Settings) -> None:
        """Version 1 told no agent the budget. Runs that this changed must not meet new ones."""
        for number, old in enumerate(before["agents"]):
            newly_told = "told" not in old and self.settings["agents"][number].get("told")
            ours = str(old["name"]).startswith("fedgym:")
            files = sorted(self.path.glob(f"runs/env*-agent{number}-*.npz"))
            if files and newly_told and (not ours or _assumed_another_budget(old, before)):
                (self.path / SET_ASIDE).mkdir(exist_ok=True)
                for file in files:
                    file.replace(self.path / SET_ASIDE / file.name)
                warnings.warn(
                    f"{old['label']!r} was not told the budget in the runs that {self.path} holds. "
                    f"It is run again, and the old runs are kept in {SET_ASIDE}",
                    stacklevel=4,
                )

    def _fingerprint(self, key: Key) -> str:
        settings = self.settings
        entries = settings["envs"][key.env], settings["agents"][key.agent]
        rules = [dict(settings).get(name) for name in ("episodes", "steps", "schedule")]
        run = [*map(grid.identity, entries), rules, settings["n_agents"][key.size], key.seed]
        return hashlib.sha256(json.dumps(run, sort_keys=True).encode()).hexdigest()

    def _file(self, key: Key) -> Path:
        size = f"-size{key.size}" if key.size else ""
        return self.path / "runs" / f"env{key.env}-agent{key.agent}{size}-seed{key.seed}.npz"


def _manifest(folder: Path) -> Tree:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        kind, version, settings = (manifest[key] for key in ("format", "version", "settings"))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder} holds no readable {MANIFEST}: {error}") from error
    if kind != FORMAT or version > VERSION:
        raise ValueError(
            f"{folder} holds {kind} of format version {version}, and this release reads "
            f"{FORMAT} up to version {VERSION}: upgrade fedgym"
        )
    if version == 1:
        settings |= {"n_agents": [settings["n_agents"] or grid.DEFAULT_TEAM], "eval_every": None}
    return manifest


def _assumed_another_budget(agent: Description, settings: Settings) -> bool:
    """Whether it is one of the two baselines that, untold, set their threshold for 10,000."""
    return (
        agent["name"] in ("fedgym:CoopLSVI", "fedgym:DisLinUCB")
        and all(agent["arguments"].get(key) is None for key in ("total_episodes", "threshold"))
        and settings.get("episodes") != 10_000
    )


def _had_old_defaults(agent: Description) -> bool:
    fitted = re.fullmatch(r"fedgym:(\w*(UCB|LSVI)|Independent|Pooled)", str(agent["name"]))
    left_open = any(agent["arguments"].get(key) is None for key in ("alpha", "beta", "ridge"))
    return "told" not in agent and bool(fitted) and left_open


def _versions() -> dict[str, str]:
    found = {name: each.version for name in PACKAGES for each in metadata.distributions(name=name)}
    return {"python": platform.python_version()} | found
