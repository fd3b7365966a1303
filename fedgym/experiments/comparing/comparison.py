"""The results of an experiment as tidy tables."""

import numpy as np
import pandas as pd
from scipy import stats

from fedgym.experiments.comparing.experiment import keys_of
from fedgym.experiments.comparing.folder import Folder

MEASURES = ["regret", "return", "messages", "bytes", "cpu_seconds"]
WHO = ["env", "agent"]


class Comparison:
    """Totals are over all episodes. A `_ci` column is half a 95% t-interval over the seeds.

    Attributes:
        table: A row per env and agent.
        runs: A row per run.
        curves: A row per run and point in time.
        sites: For a table with sites, a row per agent and site, with its `gain`: the regret
            that the first agent saves there over this one.
        failures: The error of each (env, agent, seed) that failed in this call.
    """

    def __init__(self, folder: Folder) -> None:
        self.settings = settings = folder.settings()
        self.unit = "episodes" if "episodes" in settings else "steps"
        self.failures: dict[tuple[str, str, int], str] = {}
        curves, sites = [], []
        for key in filter(folder.has, sorted(keys_of(settings))):
            outcome, env = folder.read(key), settings["envs"][key.env]
            agent = settings["agents"][key.agent]
            who = {"env": env["label"], "agent": agent["label"], "seed": key.seed}
            curves.append(pd.DataFrame(who | outcome["curves"]))
            curves[-1]["cpu_seconds"] = outcome["cpu_seconds"]
            if env["sites"] and len(outcome["by_agent"]["episodes"]) > 1:
                played = pd.DataFrame(outcome["by_agent"]).reindex(range(len(env["sites"])))
                sites.append(played.fillna(0).assign(site=env["sites"], **who))
        columns = [*WHO, "seed", self.unit, "exchanges", *MEASURES]
        every = pd.concat(curves) if curves else pd.DataFrame(columns=columns)
        self.runs = every.drop_duplicates([*WHO, "seed"], keep="last").reset_index(drop=True)
        self.curves = every.drop(columns="cpu_seconds").reset_index(drop=True)
        self.table = with_intervals(self.runs, WHO, MEASURES)
        self.sites = _gains(pd.concat(sites)) if sites else None

    def __repr__(self) -> str:
        text = readable(self.table).to_string(index=False)
        if self.sites is not None:
            first = self.sites["agent"].iloc[0]
            by_site = readable(self.sites.drop(columns=["env", "seeds", "episodes_ci"]))
            text += f"\n\nBy site. A gain is the mistakes that {first!r} saves over that row.\n"
            text += by_site.to_string(index=False)
        return text


def with_intervals(frame: pd.DataFrame, keys: list[str], measures: list[str]) -> pd.DataFrame:
    groups = frame.astype(dict.fromkeys(measures, float)).groupby(keys, sort=False)
    table = groups.size().rename("seeds").to_frame()
    for measure in measures:
        table[measure] = groups[measure].mean()
        table[f"{measure}_ci"] = groups[measure].sem() * stats.t.ppf(0.975, table["seeds"] - 1)
    return table.reset_index()


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Each measure and its interval as one cell, "mean ± half-width"."""
    text = table.drop(columns=[name for name in table if name.endswith("_ci")])
    for name in text.select_dtypes(float):
        pairs = zip(table[name], table.get(f"{name}_ci", np.nan * table[name]), strict=True)
        text[name] = [_cell(mean, half) for mean, half in pairs]
    return text


def _cell(mean: float, half: float) -> str:
    if np.isnan(mean):
        return "–"
    size = max(abs(mean), np.nan_to_num(half))
    digits = 0 if size >= 100 or size == 0 else 2 - int(np.floor(np.log10(size)))
    return f"{mean:,.{digits}f}" + (f" ± {half:,.{digits}f}" if half > 0 else "")


def _gains(runs: pd.DataFrame) -> pd.DataFrame:
    first = runs.groupby(["env", "site", "seed"], sort=False)["regret"].transform("first")
    runs = runs.assign(gain=runs["regret"].to_numpy() - first.to_numpy())
    measures = ["episodes", "regret", "gain", "messages"]
    table = with_intervals(runs, ["env", "site", "agent"], measures)
    return table.sort_values(["env", "site"], kind="stable", ignore_index=True)
