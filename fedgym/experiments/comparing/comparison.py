"""The results of an experiment as tidy tables."""

from __future__ import annotations

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fedgym.experiments.comparing import grid
from fedgym.experiments.comparing.folder import Folder
from fedgym.experiments.comparing.measures import (
    MEASURES,
    RETURNS,
    WHO,
    readable,
    sizes_vary,
    with_intervals,
)
from fedgym.experiments.comparing.playing import Outcome
from fedgym.experiments.comparing.sweeps import Sweep
from fedgym.experiments.running.metrics import OUR_COLUMNS, TRAFFIC

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COMMONEST = "commonest label"


class Comparison:
    """Totals are over all episodes. A `_ci` column is half a 95% t-interval over the seeds.

    Every table has a column for `n_agents` and for each argument that varies. `algorithm` is the
    agent's label without the numbers that are swept.

    Attributes:
        table: A row per env, agent and team size. On a labelled table, a last row gives the
            mistakes to expect from always guessing its commonest label.
        runs: A row per run.
        curves: A row per run and point in time.
        evaluations: With `eval_every`, a row per run and evaluation.
        sites: For a table with sites, a row per agent and site, with its `gain`: the regret
            that the first agent saves there over this one.
        metrics: The names of the columns that `metrics` added.
        failures: The error of each (env, agent, seed) that failed in this call.
    """

    def __init__(self, folder: Folder) -> None:
        self.settings = settings = folder.settings
        self.unit = "episodes" if "episodes" in settings else "steps"
        self.failures: dict[tuple[str, str, int], str] = {}
        self.metrics = list(settings["metrics"])
        self.agents = Sweep("agent", settings["agents"], taken := {*OUR_COLUMNS, *self.metrics})
        self.envs = Sweep("env", settings["envs"], {*taken, *self.agents.columns})

        curves, evaluations, sites = [], [], []
        for who, names, outcome in _outcomes(folder):
            curves.append(self._curves_of(outcome).assign(**who))
            if "evaluations" in outcome:
                evaluations.append(pd.DataFrame(who | outcome["evaluations"]))
            if names and len(outcome["by_agent"]["episodes"]) > 1:
                played = pd.DataFrame(outcome["by_agent"]).reindex(range(len(names)))
                sites.append(played.fillna(0).assign(site=names, **who))

        columns = ["env", "agent", "seed", self.unit, "regret", "return", "exchanges", "messages"]
        columns += ["bytes", "cpu_seconds", *RETURNS, "recent_return", "n_agents"]
        # Runs of older releases have no bytes each way.
        final = [*self.metrics, *(name for name in TRAFFIC if any(name in each for each in curves))]
        columns += final
        every = (
            pd.concat(curves).reindex(columns=columns) if curves else pd.DataFrame(columns=columns)
        )
        runs = every.drop_duplicates([*WHO, "seed"], keep="last")
        table = with_intervals(runs, WHO, [*MEASURES, *RETURNS, *final])
        self.runs = self.labelled(runs)
        self.curves = self.labelled(every.drop(columns=["cpu_seconds", "greedy_return", *final]))
        self.table = self.labelled(self._with_guessing(table))
        self.evaluations = self.labelled(pd.concat(evaluations)) if evaluations else None
        self.sites = self.labelled(_gains(pd.concat(sites, ignore_index=True))) if sites else None

    def plot(self, x: str | None = None, y: str | None = None, hue: str | None = None) -> Figure:
        """Means over the seeds, with 95% intervals.

        Args:
            x: A column, such as "n_agents", "alpha", "messages" or "bytes". By default, time.
            y: A measure or a metric. By default regret, or else return per episode.
            hue: The column that tells lines apart, by default the agent. Whatever else varies
                gets panels of its own, so that only seeds are ever averaged.
        """
        from fedgym.experiments.comparing import plots  # workers need not load matplotlib

        return plots.plot(self, x, y, hue)

    def labelled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame` with the columns that say what varies, last."""
        agents = self.agents.frame()
        agents.insert(1, "algorithm", agents["agent"].map(self.algorithms))
        frame = frame[[*frame.columns.drop("n_agents"), "n_agents"]]
        return frame.merge(agents, "left", "agent").merge(self.envs.frame(), "left", "env")

    @property
    def algorithms(self) -> dict[str, str]:
        return self.agents.families(["n_agents", *self.agents.swept()])

    def __repr__(self) -> str:
        texts = (f"{note}\n{table.to_string(index=False)}" for note, table in self._shown())
        parts = [text.lstrip("\n") for text in texts]
        return "\n\n".join(parts + self._first_failure())

    def _repr_html_(self) -> str:
        parts = [
            f"<p>{html.escape(note)}</p>" * bool(note)
            + table.to_html(index=False, border=0, classes=["tex2jax_ignore", "mathjax_ignore"])
            for note, table in self._shown()
        ]
        parts += [f"<pre>{html.escape(text)}</pre>" for text in self._first_failure()]
        return "\n".join(parts)

    def _first_failure(self) -> list[str]:
        """The last line of its traceback, or all of that if no run has finished."""
        for (env, agent, seed), error in self.failures.items():
            cause = error.strip().splitlines()[-1] if len(self.runs) else error.strip()
            count = f"Failed runs: {len(self.failures):,}."
            return [f"{count} The first, {agent} on {env} with seed {seed}: {cause}"]
        return [] if len(self.runs) else ["No run has finished."]

    def _shown(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """The tables to print. Where regret is unknown, return per episode replaces the total."""
        if not len(self.runs):
            return
        known = self.table["regret"].notna()
        size = ["n_agents"] if sizes_vary(self.table) else []
        scores = ["regret", "return"] * bool(known.any()) + RETURNS * (not known.all())
        if self.table["return_per_episode"].isna().all():  # no episodes were played, or counted
            candidates = "regret", "return", "greedy_return"
            scores = [name for name in candidates if self.table[name].notna().any()]
        costs = "messages", "bytes", "cpu_seconds"
        names = ["env", "agent", *size, "seeds", *scores, *self.metrics, *costs]
        yield "", readable(self.table, names)
        if self.sites is not None:
            first = self.sites["agent"].iloc[0]
            env = ["env"] if self.sites["env"].nunique() > 1 else []
            names = [*env, "site", "agent", "episodes", "regret", "gain", "messages"]
            note = f"By site. A gain is the mistakes that {first!r} saves over that row"
            note += ": below 0, that row does better."
            yield note, readable(self.sites.drop(columns="episodes_ci"), names)

    def _curves_of(self, outcome: Outcome) -> pd.DataFrame:
        curves = pd.DataFrame(outcome["curves"])
        if "return_per_episode" not in curves:  # a run of version 1
            episodes = curves.get("episodes", pd.Series(np.nan, curves.index))
            curves["return_per_episode"] = curves["return"] / episodes
            recent = curves["return"].diff() / episodes.diff()
            curves["recent_return"] = recent.fillna(curves["return_per_episode"])
        greedy = outcome.get("greedy_return", np.nan)
        curves = curves.assign(cpu_seconds=outcome["cpu_seconds"], greedy_return=greedy)
        return curves.assign(**outcome.get("final", {}))

    def _with_guessing(self, table: pd.DataFrame) -> pd.DataFrame:
        rounds = self.settings.get("episodes") or self.settings["steps"]
        shares = {env["label"]: env.get("commonest") for env in self.settings["envs"]}
        parts = []
        for env, rows in table.groupby("env", sort=False):
            parts.append(rows)
            if (share := shares[str(env)]) and COMMONEST not in rows["agent"].to_numpy():
                who = {"env": env, "agent": COMMONEST} | dict(rows.iloc[0][["n_agents", "seeds"]])
                scores = {"regret": rounds * (1 - share), "return": rounds * share}
                rest = {"return_per_episode": share, "messages": 0.0, "bytes": 0.0}
                parts.append(pd.DataFrame([who | scores | rest]))
        return pd.concat(parts) if parts else table


def _outcomes(folder: Folder) -> Iterator[tuple[dict[str, object], list[str], Outcome]]:
    """Each finished run: who played it, the env's sites, and its outcome."""
    settings = folder.settings
    listed = [(key, size) for key in folder.finished() for size in grid.team_sizes(settings, key)]
    for key, size in sorted(listed, key=lambda each: (*each[0][:2], each[1], each[0].seed)):
        env, agent = settings["envs"][key.env], settings["agents"][key.agent]
        who = {"env": env["label"], "agent": agent["label"], "seed": key.seed, "n_agents": size}
        yield who, env.get("sites", []), folder.read(key)


def _gains(runs: pd.DataFrame) -> pd.DataFrame:
    """A gain is paired by seed, and so is unknown for a seed that the first agent lacks."""
    first = runs["agent"] == runs.groupby("env")["agent"].transform("first")
    pairs = [runs[name] for name in ("env", "site", "seed")]
    reference = runs["regret"].where(first).groupby(pairs).transform("first")
    runs = runs.assign(gain=runs["regret"].to_numpy() - reference.to_numpy())
    measures = ["episodes", "regret", "gain", "messages"]
    table = with_intervals(runs, ["env", "site", "agent", "n_agents"], measures)
    place = table.groupby(["env", "site"], sort=False).ngroup()
    return table.iloc[np.argsort(place, kind="stable")]
