"""Simulations over many parameter values. Results stream to disk in parts, and an interrupted sweep resumes."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import qmc

from graphs.core.arrays import float64
from graphs.core.errors import ModelError, check_count, listing
from graphs.core.files import reading, refuse_to_replace, writing
from graphs.core.fingerprint import digest
from graphs.formats.sheets import write_table
from graphs.inference.problem import MOST_SEED
from zoo.data.designs import read_design
from zoo.results.figures import Figure, Panel, line, range_of
from zoo.results.records import read_record, record, write_record
from zoo.simulation import behaviour, simulate
from zoo.simulation.cluster import distributed
from zoo.simulation.tables import tidy
from zoo.tasks.fingerprint import design_content
from zoo.tasks.priors import ParameterSpace
from zoo.tasks.schedule import Design
from zoo.tasks.spec import MOST_AGENTS, ModelSpec

AGENTS_A_PART = 512
USUAL_SAMPLES = 200
RECORD = "sweep.json"
MOST_MEASURES_DRAWN = 4


@dataclass
class Sweep:
    """`table` has one row an agent: its number, the swept `parameters`, and its measures."""

    table: pd.DataFrame
    parameters: list[str]

    @property
    def measures(self) -> list[str]:
        return [name for name in self.table if name not in ("agent", *self.parameters)]

    @property
    def summary(self) -> pd.DataFrame:
        return self.table[self.measures].describe().T.rename_axis("measure")

    @property
    def correlations(self) -> pd.DataFrame:
        """Spearman's, of each measure with each parameter."""
        return (
            self.table.drop(columns="agent").corr("spearman").loc[self.measures, self.parameters].rename_axis("measure")
        )

    def to_xarray(self) -> Any:
        return self.table.set_index("agent").to_xarray().set_coords(self.parameters)

    def _panel(self, parameter: str, measure: str) -> Panel:
        """A measure's panels share its range, so that they can be compared."""
        values, limits = self.table[parameter], range_of(self.table[measure])
        bins = values if values.nunique() <= 15 else pd.qcut(values, 10, labels=False, duplicates="drop")
        groups = self.table.groupby(bins.to_numpy())
        x, y = groups[parameter].mean().to_numpy(), groups[measure].agg(["mean", "std"]).to_numpy().T
        wide = 0 < 50 * x.min() < x.max()
        return Panel("", parameter, measure, [line(x, y[0], spread=y[1])], limits, log="x" if wide else "")

    @property
    def figure(self) -> Figure:
        strongest = (
            self.correlations.abs().max(axis=1).sort_values(ascending=False, kind="stable").index[:MOST_MEASURES_DRAWN]
        )
        panels = [self._panel(name, measure) for measure in strongest for name in self.parameters]
        caption = f"Means of {len(self.table):,} agents against each swept parameter, with one standard deviation."
        return Figure("Sweep", caption, panels, columns=len(self.parameters))


@float64
def settings_of_agents(
    model: ModelSpec,
    grid: Mapping[str, Sequence[float]],
    ranges: Mapping[str, tuple[float, float]],
    priors: Sequence[str],
    samples: int,
    repeats: int,
    seed: int,
) -> pd.DataFrame:
    """Every cell of the grid is crossed with every sample, and repeated."""
    names = [*grid, *ranges, *priors]
    if not names or len(set(names)) < len(names):
        raise ModelError(f"Give each swept parameter once, by a grid, a range or its prior. Found: {listing(names)}.")
    model = model.separating(names)
    model.free(*names)
    for name in (name for name, values in grid.items() if np.ndim(values) != 1):
        raise ModelError(f"The grid takes a list of values for '{name}', not {grid[name]!r}.")
    for name in (name for name, ends in ranges.items() if np.shape(ends) != (2,)):
        raise ModelError(f"The range of '{name}' is a pair, (low, high), not {ranges[name]!r}.")
    samples = check_count("samples", samples, MOST_AGENTS) if ranges or priors else 1
    count = math.prod(map(len, grid.values())) * samples * check_count("repeats", repeats, MOST_AGENTS)
    check_count("The number of agents", count, MOST_AGENTS)
    rng, space = (
        np.random.default_rng([check_count("seed", seed, MOST_SEED, least=0), MOST_AGENTS, 2]),
        ParameterSpace(model.parameters, list(priors)),
    )
    drawn = space.values(space.sample(rng, samples))
    for (name, ends), share in zip(
        ranges.items(), qmc.LatinHypercube(len(ranges), seed=rng).random(samples).T, strict=True
    ):
        low, high = model.parameters[name].check_numbers(name, ends)
        drawn[name] = (
            low * (high / low) ** share if model.parameters[name].log and low > 0 else low + (high - low) * share
        )
    *cell, sample, _ = np.indices([*map(len, grid.values()), samples, repeats]).reshape(len(grid) + 2, -1)
    columns = {
        name: model.parameters[name].check_numbers(name, values)[own]
        for (name, values), own in zip(grid.items(), cell, strict=True)
    }
    return pd.DataFrame({"agent": np.arange(count) + 1} | columns | {name: own[sample] for name, own in drawn.items()})


def run_part(
    model: ModelSpec, agents: pd.DataFrame, settings: Mapping[str, Any], keep_trials: bool
) -> tuple[pd.DataFrame, Any]:
    values = {name: agents[name].to_numpy() for name in agents.columns[1:]}
    simulation = simulate.prepare(model, None, values, numbers=agents["agent"].to_numpy() - 1, **settings)
    run = simulation.run(simulate.usual_columns(model.task))
    measures = behaviour.measures(model.task, run).drop(columns=list(values), errors="ignore").set_axis(agents.index)
    return agents.join(measures), tidy(model.task, run, agents["agent"], values) if keep_trials else None


def sweep(
    model: ModelSpec,
    grid: Mapping[str, Sequence[float]] | None = None,
    *,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    priors: Sequence[str] = (),
    samples: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    trials: int | None = None,
    method: Any = None,
    design: Design = None,
    out: str | os.PathLike[str] | None = None,
    keep_trials: bool = False,
    cluster: Any = None,
) -> Sweep:
    """`grid` lists values, `ranges` are sampled by a Latin hypercube, and `priors` are drawn from their priors.

    With `out`, each finished part is stored, with its trials if `keep_trials`; the same call then resumes.
    """
    priors = [priors] if isinstance(priors, str) else priors
    model = model.with_method(method)
    if samples is not None and grid and not (ranges or priors):
        raise ModelError("`samples` is for ranges and priors. To run each cell of a grid several times, use `repeats`.")
    samples = USUAL_SAMPLES if samples is None else samples
    design = model.task.design if design is None else design
    read = design if design is None or callable(design) else read_design(design, model.task)
    common: dict[str, Any] = {"seed": seed, "trials": trials, "method": method, "design": read}
    agents = settings_of_agents(model, grid or {}, ranges or {}, priors, samples, repeats, seed)
    starts, names = range(0, len(agents), AGENTS_A_PART), list(agents.columns[1:])
    if out is None and keep_trials:
        raise ModelError("Trials can be kept only in a folder. Give `out`.")
    first = {name: agents[name].to_numpy()[:1] for name in names}
    simulate.prepare(model, None, first, **common)  # refuses bad settings before a folder is claimed for them
    if out is not None:
        settings = {
            "grid": {name: list(own) for name, own in (grid or {}).items()},
            "ranges": dict(ranges or {}),
            "priors": list(priors),
        }
        more = {
            "samples": samples,
            "repeats": repeats,
            "seed": seed,
            "trials": trials,
            "method": model.scheme(method).name,
            "scheme": repr(model.scheme(method)),
            "design": digest(design_content(model, design)),
            "keep_trials": keep_trials,
        }
        claim_folder(Path(out), record("sweep", model, settings | more | {"parameters": names, "parts": len(starts)}))
    todo = [part for part in range(len(starts)) if out is None or not part_path(out, "parts", part).exists()]
    jobs = [(agents.iloc[starts[part] : starts[part] + AGENTS_A_PART], common, keep_trials) for part in todo]
    kept = {}
    for job, (measures, by_trial) in distributed(run_part, model, jobs, cluster, "sweeping"):
        if out is None:
            kept[job] = measures
            continue
        if keep_trials:
            write_table(by_trial, part_path(out, "trials", todo[job]))
        write_table(measures, part_path(out, "parts", todo[job]))  # last, since it marks the part as done
    return Sweep(pd.concat([kept[job] for job in sorted(kept)]), names) if out is None else read_sweep(out)


def part_path(folder: str | os.PathLike[str], kind: str, part: int) -> Path:
    return Path(folder, kind, f"{part:05d}.csv")


def claim_folder(folder: Path, wanted: dict[str, Any]) -> None:
    if not (folder / RECORD).exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ModelError(f"{folder} exists already and holds no sweep. Choose another folder.")
        refuse_to_replace(folder, replace=False)
        with writing(folder / RECORD) as draft:
            write_record(draft, wanted)
        return
    found = read_record(folder / RECORD, "sweep")
    if "fingerprint" not in found.get("model", {}):
        raise ModelError(
            f"{folder} holds a sweep of release 0.1.0, whose random numbers differ. Choose another folder."
        )
    differing = [
        key
        for group in ("model", "settings")
        for key, value in wanted[group].items()
        if found.get(group, {}).get(key) != value and key not in ("name", "source_sha256")
    ]
    if differing == ["fingerprint"]:
        raise ModelError(
            f"The model has changed since the sweep in {folder} began, so it cannot be resumed. Choose another folder."
        )
    if differing:
        raise ModelError(
            f"{folder} holds a sweep with other settings ({listing(differing)}), so it cannot be resumed. "
            "Choose another folder."
        )


def read_sweep(folder: str | os.PathLike[str]) -> Sweep:
    settings = read_record(Path(folder, RECORD), "sweep")["settings"]
    paths = [part_path(folder, "parts", part) for part in range(settings["parts"])]
    if missing := sum(not path.exists() for path in paths):
        raise ModelError(f"The sweep in {folder} lacks {missing} of its {len(paths)} parts. Run it again to finish it.")
    parts = []
    for path in paths:
        with reading(path):
            try:
                parts.append(pd.read_csv(path, dtype=object).astype(float).astype({"agent": int}))  # exactly as written
            except (ValueError, KeyError) as error:
                raise ModelError(f"It is damaged ({error}). Delete it, and run the sweep again.") from None
    return Sweep(pd.concat(parts, ignore_index=True), settings["parameters"])
