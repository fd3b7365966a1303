"""An experiment on disk: its settings, and a file per finished run."""

import json
import platform
from importlib import metadata
from pathlib import Path

from fedgym.core import codec
from fedgym.core.files import PathLike, write_atomically
from fedgym.experiments.comparing.experiment import Key, Outcome, Settings

FORMAT, RUN_FORMAT, VERSION = "fedgym results", "fedgym run", 1
MANIFEST = "experiment.json"
PACKAGES = ("fedgym", "numpy", "scipy", "numba", "gymnasium", "torch", "stable-baselines3")


class Folder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    def claim(self, settings: Settings) -> None:
        """Start this experiment here, or make sure that it is the one already here."""
        if (self.path / MANIFEST).exists():
            held = self.settings()
            if differing := [key for key in held | settings if held.get(key) != settings.get(key)]:
                raise ValueError(
                    f"{self.path} holds a different experiment (it differs in "
                    f"{', '.join(differing)}): choose another folder"
                )
        elif self.path.exists() and any(p.name[0] != "." for p in self.path.iterdir()):
            raise ValueError(f"{self.path} holds other files: choose a new or empty folder")
        else:
            document = {"format": FORMAT, "version": VERSION, "settings": settings}
            text = json.dumps(document | {"packages": _versions()}, indent=2)
            write_atomically(self.path / MANIFEST, text.encode())

    def settings(self) -> Settings:
        try:
            document = json.loads((self.path / MANIFEST).read_bytes())
            kind, version, settings = (document[key] for key in ("format", "version", "settings"))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self.path} holds no readable {MANIFEST}: {error}") from error
        if kind != FORMAT or version > VERSION:
            raise ValueError(
                f"{self.path} holds {kind} of format version {version}, and this release reads "
                f"{FORMAT} up to version {VERSION}: upgrade fedgym"
            )
        return settings

    def has(self, key: Key) -> bool:
        return self._file(key).exists()

    def write(self, key: Key, outcome: Outcome) -> None:
        write_atomically(self._file(key), codec.encode(RUN_FORMAT, VERSION, outcome))

    def read(self, key: Key) -> Outcome:
        try:
            return codec.decode(RUN_FORMAT, VERSION, self._file(key).read_bytes())
        except ValueError as error:
            raise ValueError(f"{self._file(key)} is {error}: delete it to run it again") from error

    def _file(self, key: Key) -> Path:
        return self.path / "runs" / f"env{key.env}-agent{key.agent}-seed{key.seed}.npz"


def _versions() -> dict[str, str]:
    found = {name: each.version for name in PACKAGES for each in metadata.distributions(name=name)}
    return {"python": platform.python_version()} | found
