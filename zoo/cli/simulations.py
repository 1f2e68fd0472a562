"""Commands that run models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphs.core.errors import ModelError
from zoo.catalogue import MODELS
from zoo.cli import shared
from zoo.cli.shared import Cluster, DesignFile, Force, Json, Method, ModelName, Seed, Settings, TaskName, Trials


def simulate(
    model: ModelName,
    agents: Annotated[int | None, Option(help="How many agents; by default one, or the design's subjects.")] = None,
    design: DesignFile = None,
    seed: Seed = 0,
    trials: Trials = None,
    method: Method = None,
    settings: Settings = None,
    task: TaskName = None,
    out: Annotated[Path | None, Option(help="The CSV file to write; by default the table is printed.")] = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Simulate agents: one row a trial, in the form that `zoo fit` reads."""
    from graphs.formats.sheets import to_csv, write_table

    table = shared.open_model(model, settings, task, method).simulate(
        agents, seed=seed, trials=trials, method=method, design=design
    )
    if "settled" in table and not table["settled"].all():
        shared.warn(
            [
                f"The method did not converge, collapsed or left its grid on {(~table['settled']).mean():.1%} of "
                "trials; see the column 'settled'."
            ]
        )
    if out:
        write_table(table, out)
    if as_json:
        shared.print_json(
            {"out": str(out), "rows": len(table), "columns": list(table)} if out else shared.records(table)
        )
    elif not out:
        print(to_csv(table), end="")


def trial(
    model: ModelName,
    out: Annotated[Path, Option(help="Write the picture here, as .svg, .png or .pdf.")],
    number: Annotated[int, Option("--trial", min=1, help="Which trial to plot.")] = 1,
    design: DesignFile = None,
    seed: Seed = 0,
    method: Method = None,
    settings: Settings = None,
    task: TaskName = None,
    force: Force = False,
) -> None:
    """Plot one trial of an active-inference agent: beliefs, policies, precision, firing and field potentials."""
    shared.open_model(model, settings, task, method).plot_trial(number, out, seed=seed, method=method, design=design)
    print(f"Wrote {out}")


def sweep(
    model: ModelName,
    grid: Annotated[list[str] | None, Option(metavar="NAME=A,B,C", help="Values of a parameter to cross.")] = None,
    ranges: Annotated[
        list[str] | None, Option("--range", metavar="NAME=LOW:HIGH", help="A range to sample by a Latin hypercube.")
    ] = None,
    prior: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A parameter to draw from its prior; by default all that are free."),
    ] = None,
    samples: Annotated[int | None, Option(help="Samples of the ranges and priors; by default 200.")] = None,
    repeats: Annotated[int, Option(help="Agents at each setting.")] = 1,
    out: Annotated[Path | None, Option(help="A folder for the results. The same command resumes in it.")] = None,
    keep_trials: Annotated[bool, Option("--keep-trials", help="Store every trial too.")] = False,
    design: DesignFile = None,
    seed: Seed = 0,
    trials: Trials = None,
    method: Method = None,
    settings: Settings = None,
    task: TaskName = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """Simulate over a grid or a sample of parameters."""
    import zoo
    from graphs.drawing.style import save
    from graphs.formats.sheets import write_table
    from zoo.results.plots import plot

    opened = shared.open_model(model, settings, task, method)
    opened = opened.separating(shared.pairs(grid, "--grid"))
    levels = {
        name: opened.parameters[name].check_numbers(name, text).tolist()
        for name, text in shared.pairs(grid, "--grid").items()
    }
    spans = {name: shared.number_range(text, "--range") for name, text in shared.pairs(ranges, "--range").items()}
    drawn = prior or (
        []
        if levels or spans
        else [name for name in opened.free_parameters if name not in shared.pairs(settings, "--set")]
    )
    found = zoo.sweep(
        opened,
        levels,
        ranges=spans,
        priors=drawn,
        samples=samples,
        repeats=repeats,
        seed=seed,
        trials=trials,
        method=method,
        design=design,
        out=out,
        keep_trials=keep_trials,
        cluster=cluster,
    )
    if out:
        write_table(found.table, out / "agents.csv")
        write_table(found.correlations.reset_index(), out / "correlations.csv")
        save(plot(found.figure), out / "sweep.svg")
    if as_json:
        return shared.print_json(
            {
                "agents": len(found.table),
                "summary": shared.records(found.summary),
                "correlations": shared.records(found.correlations),
            }
        )
    shared.print_table(found.summary, f"{len(found.table):,} agents")
    return shared.print_table(found.correlations, "Rank correlations with the parameters")


def reproduce(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help="By default all seven.")] = None,
    method: Method = None,
    seed: Seed = 0,
    quick: Annotated[
        bool, Option("--quick", help="Use smaller samples than the papers', with wider tolerances.")
    ] = False,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Compute the paper's claims now, each with its verdict."""
    import pandas as pd

    from zoo.papers.claims import counts
    from zoo.results.pages import shown

    models = shared.open_models([model] if model else list(MODELS), settings, None)
    suited = [own for own in models if model or method is None or method in own.methods]
    if not suited:
        raise ModelError(f"The method '{method}' suits none of the models.")
    shared.warn(f"'{own.name}' is left out, since '{method}' does not suit it." for own in models if own not in suited)
    tables = []
    for own in suited:
        tables.append(own.reproduce(method, seed=seed, full=not quick))
        for claim in () if as_json else tables[-1].itertuples():
            spread = f" (SD {shown(claim.sd)}, n = {claim.runs})" * (claim.runs > 1)
            print(
                f"{claim.model}, {claim.claim}: "
                f"{claim.verdict.upper()}{' (calibrated)' * (claim.basis == 'calibrated')}"
                + f" (not counted: {claim.not_counted})"
                * bool(claim.not_counted)
            )
            print(
                f"  {claim.paper}\n  {claim.statistic}: {shown(claim.value)}{spread}; "
                f"tolerance {claim.tolerance}. {claim.note}".rstrip(),
                flush=True,
            )
    table = pd.concat(tables, ignore_index=True)
    if as_json:
        return shared.print_json(shared.records(table))
    return shared.print_table(counts(table), "Verdicts that count")


def gallery(
    models: Annotated[list[str] | None, Argument(metavar="[MODEL]...", help="Your own models, to add.")] = None,
    out: Annotated[
        Path, Option(help="The site's folder. A gallery that is there already is brought up to date.")
    ] = Path("site"),
    only: Annotated[bool, Option("--only", help="Build pages for the named models alone.")] = False,
    full: Annotated[bool, Option("--full", help="Use the papers' sample sizes.")] = False,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Build the static site."""
    from zoo.report.gallery import build

    built = build(out, models or (), only=only, full=full, seed=seed, replace=force)
    print(f"Pages computed: {', '.join(built) or 'none'}. Open {out / 'index.html'}")
