"""An experiment on disk: its settings, and a file per finished run."""

import hashlib
import json
import platform
from importlib import metadata
from pathlib import Path

from fedgym import __version__
from fedgym.core.files import PathLike, as_path, write_atomically
from fedgym.core.types import Tree
from fedgym.experiments.comparing import grid
from fedgym.experiments.comparing.code import fedgyms_code
from fedgym.experiments.comparing.grid import Key, Settings
from fedgym.experiments.comparing.playing import Outcome
from fedgym.storage import codec

FORMAT, RUN_FORMAT, VERSION = "fedgym results", "fedgym run", 2
MANIFEST = "experiment.json"
OURS = ("fedgym", "fedgym's code")
PACKAGES = ("numpy", "scipy", "numba", "gymnasium", "torch", "stable-baselines3")


class Folder:
    """Its `settings` list all the envs, agents and sizes ever run in it. A `Key` indexes those."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.settings = path, settings

    @classmethod
    def open(cls, path: PathLike) -> "Folder":
        return cls(as_path(path), _manifest(as_path(path))["settings"])

    @classmethod
    def claim(cls, path: PathLike, asked: Settings) -> "Folder":
        """Start this experiment here, or add it to one that has the same rules."""
        folder, versions = cls(as_path(path), asked), _versions()
        if (folder.path / MANIFEST).exists():
            manifest = _manifest(folder.path)
            held = cls(folder.path, manifest["settings"])
            try:
                folder.settings = grid.joined(held.settings, asked)
                held._refuse_other_code(asked)
            except ValueError as error:
                raise ValueError(
                    f"{path} holds a different experiment ({error}): choose another folder"
                ) from None
            made_by = manifest.get("packages", {}) if held.finished() else versions
            complete = all(map(folder.has, grid.places(asked, folder.settings).values()))
            if not complete and any(made_by.get(key) != versions[key] for key in OURS):
                raise ValueError(
                    f"the runs in {path} were made by another version of fedgym "
                    f"({made_by.get('fedgym')}), and new ones would not compare with them: choose "
                    "another folder. `fedgym plot` still reads this one"
                )
            versions = made_by
        elif folder.path.exists() and any(each.name[0] != "." for each in folder.path.iterdir()):
            raise ValueError(f"{path} holds other files: choose a new or empty folder")
        manifest = {"format": FORMAT, "version": VERSION, "settings": folder.settings}
        text = json.dumps(manifest | {"packages": versions}, indent=2)
        write_atomically(folder.path / MANIFEST, text.encode())
        return folder

    def has(self, key: Key) -> bool:
        return self._file(key).exists()

    def finished(self) -> list[Key]:
        return list(filter(self.has, grid.keys_of(self.settings)))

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

    def _refuse_other_code(self, asked: Settings) -> None:
        """Code may change until a run of it has finished, as when it failed and was mended."""
        keys = self.finished()
        used = {"envs": {key.env for key in keys}, "agents": {key.agent for key in keys}}
        for kind in ("envs", "agents"):
            codes = {entry["label"]: entry["code"] for entry in asked[kind]}
            for old in (self.settings[kind][place] for place in used[kind]):
                if old["label"] in codes and codes[old["label"]] != old.get("code"):
                    raise ValueError(f"the code of {old['label']!r} has changed since its runs")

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
    settings.setdefault("metrics", {})
    if version == 1:
        settings |= {"n_agents": [settings["n_agents"] or grid.DEFAULT_TEAM], "eval_every": None}
    return manifest


def _versions() -> dict[str, str]:
    found = {name: each.version for name in PACKAGES for each in metadata.distributions(name=name)}
    ours = dict(zip(OURS, (__version__, fedgyms_code()), strict=True))
    return {"python": platform.python_version()} | ours | found
