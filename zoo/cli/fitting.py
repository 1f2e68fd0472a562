"""Commands that work on participants' data."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from graphs.core.errors import ModelError, unknown
from zoo.cli import shared
from zoo.cli.checks import check_arguments
from zoo.cli.layouts import DATA_HELP, data_and_models, with_layout
from zoo.cli.shared import Cluster, Force, Json, Method, ModelName, Seed, Settings, TaskName, Trials

Free = Annotated[list[str] | None, Option("--free", metavar="NAME", help="Estimate this parameter too.")]
Fix = Annotated[
    list[str] | None, Option("--fix", metavar="NAME=VALUE", help="Hold a parameter at a value, as --set does here.")
]
Sessions = Annotated[
    str | None, Option("--condition", metavar="COLUMN", help="Each person's sessions, which have their own parameters.")
]
Starts = Annotated[int, Option(help="Starting points for each person.")]
Folder = Annotated[Path | None, Option("--out", help="A folder for the results.")]


def check_out(folder: Path | None, kind: str, force: bool, has_data: bool = False) -> None:
    from zoo.results.records import LAYOUT, check_folder, files_to_write

    check_folder(folder, [*files_to_write(kind), *[LAYOUT] * has_data], force)


def say_how_read(lines: list[str], as_json: bool) -> None:
    shared.warn(lines) if as_json else print("\n".join(lines), flush=True)


def store(
    folder: Path, kind: str, model: Any, settings: dict[str, Any], tables: dict[str, Any], data: Any, figure: Any = None
) -> None:
    from graphs.drawing.style import save
    from graphs.formats.sheets import to_csv
    from zoo.results.plots import plot
    from zoo.results.records import record, writing_result

    with writing_result(folder, record(kind, model, settings), True, data) as draft:
        for name, table in tables.items():
            if table is not None:
                to_csv(table.reset_index() if any(table.index.names) else table, draft / f"{name}.csv")
        if figure:
            save(plot(figure), draft / f"{kind}.svg")


@with_layout()
def fit(
    model: ModelName,
    data: Annotated[list[str], Argument(metavar="DATA...", help=DATA_HELP)],
    out: Folder = None,
    layout: Any = None,
    estimate: Annotated[
        str | None,
        Option(
            help="posterior (the default), ml, map, hierarchical (the default with groups), or quick for a rougher one."
        ),
    ] = None,
    group: Annotated[list[str] | None, Option(metavar="COLUMN", help="Compare groups, in a hierarchical fit.")] = None,
    covariate: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A number for each person, in a hierarchical fit.")
    ] = None,
    condition: Annotated[
        str | None, Option(metavar="COLUMN", help="A within-person condition, in a hierarchical fit.")
    ] = None,
    reference: Annotated[
        list[str] | None, Option(metavar="COLUMN=LEVEL", help="The level that the others are compared with.")
    ] = None,
    interactions: Annotated[bool, Option(help="Whether groups, the condition and covariates interact.")] = True,
    prior: Annotated[
        list[str] | None, Option(metavar="NAME=FAMILY(A,B)", help="Change a prior, as in b=Beta(8,2).")
    ] = None,
    free: Free = None,
    fix: Fix = None,
    starts: Starts = 8,
    draws: Annotated[int | None, Option(help="Effective draws to reach; by default 400, and 100 for quick.")] = None,
    like: Annotated[
        str | None, Option(metavar="MODEL", help="For a baseline: the model whose task the data are from.")
    ] = None,
    method: Method = None,
    seed: Seed = 0,
    settings: Settings = None,
    task: TaskName = None,
    cluster: Cluster = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Fit a model to participants' data."""
    has_terms = bool(group or covariate or condition)
    estimate = estimate or ("hierarchical" if has_terms else "posterior")
    if estimate not in (estimates := ("posterior", "ml", "map", "hierarchical", "quick")):
        raise unknown("estimate", estimate, estimates)
    together = estimate in ("hierarchical", "quick")
    if not together and (has_terms or reference or not interactions):
        raise ModelError(
            f"--group, --covariate, --condition, --reference and --no-interactions need the estimate "
            f"'hierarchical' or 'quick', not '{estimate}'."
        )
    if draws is not None and estimate in ("ml", "map"):
        raise ModelError(f"--draws is for a posterior, and has no effect on '{estimate}'.")
    check_out(out, "group fit" if together else "fit", force)
    from zoo.data.intake import read_for
    from zoo.fitting.fit import fit as fit_each
    from zoo.tasks.rules import RuleTask

    chosen = [f"method={method}"] if method else []
    opened = shared.open_models([model, *([like] if like else [])], [*(settings or ()), *(fix or ()), *chosen], task)[0]
    if like and not isinstance(opened.task, RuleTask):
        raise ModelError(f"--like is for a baseline, and '{opened.name}' has a task of its own.")
    groups, covariates = group or [], covariate or []
    opened = opened.free(*(free or ()))
    ((opened, read),) = read_for([opened], data, layout, by=[*groups, *covariates], condition=condition)
    say_how_read([*read.understood, *read.doubts], as_json)
    common: dict[str, Any] = {
        "priors": shared.pairs(prior, "--prior"),
        "starts": starts,
        "seed": seed,
        "method": method,
        "cluster": cluster,
    }
    if together:
        from zoo.fitting.hierarchy import fit_group

        terms: dict[str, Any] = {"groups": groups, "covariates": covariates, "condition": condition}
        terms |= {"reference": shared.pairs(reference, "--reference"), "interactions": interactions}
        found: Any = fit_group(opened, read, quick=estimate == "quick", draws=draws, **terms, **common)
    else:
        common |= {} if draws is None else {"effective_points": draws}
        found = fit_each(opened, read, estimate=estimate, **common)
    if out:
        found.save(out, replace=force)
    notes = list(dict.fromkeys([*(found.diagnosis if together else ()), *found.warnings]))
    if as_json:
        shared.warn(notes)
        tables = {"estimates": found.estimates} | ({"group": found.group, "results": found.results} if together else {})
        return shared.print_json({name: shared.records(table) for name, table in tables.items()} | {"notes": notes})
    names = [
        *found.likelihood.space.names,
        "log_likelihood",
        "log_evidence" if "log_evidence" in found.estimates else "bic",
    ]
    if not out:
        shared.print_table(found.estimates[["subject", *found.factors, *names, "n", "converged"]], "People")
    if together:
        results = found.results.drop(columns=["sd", "meaning"]).rename(columns={"low": "2.5%", "high": "97.5%"})
        shared.print_table(results, "The population, on each parameter's own scale")
    else:
        shared.print_table(found.estimates[names].describe().T.rename_axis("over people"), "Summary")
    return print("\n".join(["", *notes, *([f"Open {out / 'report.html'}"] if out else [])]))


@with_layout(without=["people", "people_id"])
def recover(
    model: ModelName,
    rivals: Annotated[
        list[str] | None, Argument(metavar="[RIVAL]...", help="Other models, for model recovery.")
    ] = None,
    agents: Annotated[
        int | None,
        Option("--agents", "--people", help="Synthetic people; by default 145, or as many as the design has."),
    ] = None,
    design: Annotated[
        list[str] | None, Option(metavar="FILE", help="Simulate on this design, or on real trials: files or a folder.")
    ] = None,
    out: Folder = None,
    layout: Any = None,
    condition: Sessions = None,
    estimate: Annotated[str, Option(help="posterior, ml or map.")] = "posterior",
    from_fit: Annotated[
        Path | None, Option(metavar="FOLDER", help="Take the true values from this fit, and not from the priors.")
    ] = None,
    free: Free = None,
    fix: Fix = None,
    starts: Starts = 8,
    trials: Trials = None,
    seed: Seed = 0,
    settings: Settings = None,
    task: TaskName = None,
    cluster: Cluster = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Simulate people with known parameters, fit them, and report what came back."""
    import zoo

    check_out(out, "model recovery" if rivals else "recovery", force, has_data=not layout.is_default)
    first, *others = shared.open_models([model, *(rivals or ())], [*(settings or ()), *(fix or ())], task)
    options: dict[str, Any] = {
        "people": agents,
        "seed": seed,
        "trials": trials,
        "design": design[0] if design and len(design) == 1 else design or None,
        "estimate": estimate,
        "starts": starts,
        "from_fit": from_fit,
    }
    found = zoo.recover(
        first.free(*(free or ())),
        others,
        layout=layout,
        condition=condition,
        cluster=cluster,
        **options,
    )
    if found.real is not None:
        say_how_read([*found.real.data.understood, *found.real.data.doubts], as_json)
    tables = {
        "recovery": found.table,
        "trade_offs": found.trade_offs.rename_axis("parameter"),
        "confusion": found.confusion,
        "mean_bic": found.mean_bic,
    }
    if out:
        estimates = found.fit.estimates.join(found.truth.add_prefix("true_"))
        store(
            out,
            "recovery",
            found.fit.model,
            options,
            tables | {"estimates": estimates},
            found.real and found.real.data,
            found.figure,
        )
    if as_json:
        return shared.print_json(
            {name: shared.records(table) for name, table in tables.items() if table is not None}
            | {"notes": found.notes}
        )
    headings = [
        f"{len(found.truth)} synthetic people",
        "Correlations of the errors",
        "People whom each model explains best",
        "Mean BIC",
    ]
    for heading, table in zip(headings, tables.values(), strict=True):
        if table is not None:
            shared.print_table(table, heading)
    return print("\n".join(["", *found.notes]))


@with_layout()
def select(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="DATA... MODEL...", help=f"{DATA_HELP} Then the rivals; NAME:a=1,b=2 fixes parameters of one."
        ),
    ],
    out: Folder = None,
    layout: Any = None,
    condition: Sessions = None,
    loo: Annotated[bool, Option(help="Also score each person under a population fitted to the others.")] = True,
    starts: Starts = 8,
    seed: Seed = 0,
    settings: Settings = None,
    task: TaskName = None,
    cluster: Cluster = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Rank models by how well they explain the same data."""
    check_out(out, "selection", force)
    data, models = data_and_models(arguments)
    check_arguments("select", {"data": data, "models": models})
    from zoo.fitting.selection import rank, read_rivals
    from zoo.fitting.selection_report import verdict

    rivals = read_rivals(data, shared.open_models(models, settings, task), layout, condition)
    lines = (line for _, own in rivals.values() for line in (*own.understood, *own.doubts))
    say_how_read(list(dict.fromkeys(lines)), as_json)
    found = rank(rivals, condition, loo=loo, starts=starts, seed=seed, cluster=cluster)
    if out:
        found.save(out, replace=force)
    if as_json:
        return shared.print_json(
            {"models": shared.records(found.table), "tests": shared.records(found.tests), "notes": found.notes}
        )
    shared.print_table(found.table.T.rename_axis("model"), "Best first")
    if len(found.tests):
        shared.print_table(found.tests, "Likelihood-ratio tests")
    return print(
        "\n".join(["", *verdict(found.table), *found.notes, *([f"Open {out / 'report.html'}"] if out else [])])
    )


@with_layout(without=["people", "people_id"])
def power(
    model: ModelName,
    effect: Annotated[
        list[str],
        Option(metavar="NAME=DIFFERENCE", help="How much higher a parameter is in the second group or session."),
    ],
    people: Annotated[str, Option(metavar="N,N,...", help="In each group, or in all with --within.")] = "30",
    within: Annotated[bool, Option("--within", help="Everyone has both sessions.")] = False,
    reliability: Annotated[float | None, Option(help="Retest reliability, with --within; by default 0.7.")] = None,
    spread: Annotated[
        list[str] | None, Option(metavar="NAME=SD", help="Over people, on the unbounded scale; by default 0.5.")
    ] = None,
    studies: Annotated[int, Option(help="Studies to simulate for each number of people.")] = 100,
    design: Annotated[
        list[str] | None, Option(metavar="FILE", help="Simulate on this design, or on real trials: files or a folder.")
    ] = None,
    layout: Any = None,
    condition: Sessions = None,
    free: Free = None,
    fix: Fix = None,
    trials: Trials = None,
    seed: Seed = 0,
    settings: Settings = None,
    task: TaskName = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """The chance that a study finds an effect. --set gives the typical values of the first group or session."""
    import zoo

    if not all(count.strip().isdecimal() for count in people.split(",")):
        raise ModelError(f"--people takes whole numbers, as in 20,40,80, not '{people}'.")
    opened = shared.open_model(model, settings, task).fix(**shared.pairs(fix, "--fix")).free(*(free or ()))
    effects: Any = shared.pairs(effect, "--effect")
    spreads: Any = shared.pairs(spread, "--spread")
    table = zoo.power(
        opened,
        effects,
        people=list(map(int, people.split(","))),
        within=within,
        reliability=reliability,
        spread=spreads,
        studies=studies,
        trials=trials,
        design=design[0] if design and len(design) == 1 else design or None,
        layout=layout,
        condition=condition,
        seed=seed,
        cluster=cluster,
    )
    if as_json:
        return shared.print_json({"power": shared.records(table), "notes": table.attrs["notes"]})
    shared.print_table(table, f"Share of {studies} studies whose 95% interval excludes 0, with its own interval")
    return print("\n".join(["", "Where the effect is 0, that is the rate of false alarms.", *table.attrs["notes"]]))
