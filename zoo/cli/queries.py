"""Commands that ask a model a question."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from graphs.core.errors import ModelError
from zoo.cli import shared
from zoo.cli.shared import Evidence, Force, Json, Method, ModelName, Seed, Settings, Steps, TaskName

EvidenceFile = Annotated[
    Path | None, Option(help="A CSV, TSV or xlsx table with one case a row; empty cells are unobserved.")
]
Filtered = Annotated[
    bool | None, Option("--filtered/--smoothed", help="Use the evidence up to each step, or all of it.")
]


def read_evidence(model: Any, items: list[str] | None, file: Path | None) -> Any:
    from graphs.declare.network import believed
    from graphs.formats.cases import read_cases

    graph = believed(model)
    repeating = (
        [name for name in graph.blueprint.nodes if graph.blueprint.repeats(name)]
        if hasattr(graph, "blueprint")
        else None
    )
    given = shared.pairs(items, "--evidence")
    if file is None:
        series = [name for name in given if (not name.endswith("]") if repeating is None else name in repeating)]
        return given | {name: given[name].split(",") for name in series} or None
    return read_cases(file, graph).assign(**given)


def infer(
    model: ModelName,
    evidence: Evidence = None,
    evidence_file: EvidenceFile = None,
    method: Annotated[str, Option(help="The inference method.")] = "exact",
    option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A setting of the method, such as samples=100000.")
    ] = None,
    node: Annotated[list[str] | None, Option(help="Show only this node.")] = None,
    steps: Steps = None,
    filtered: Filtered = None,
    seed: Seed = 0,
    settings: Settings = None,
    task: TaskName = None,
    out: Annotated[Path | None, Option(help="Write the posteriors here as CSV.")] = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Compute every node's posterior."""
    import pandas as pd

    import graphs
    from graphs.formats.sheets import write_table

    opened = shared.open_model(model, settings, task)
    given = read_evidence(opened, evidence, evidence_file)
    posterior = graphs.infer(
        opened, given, method, seed=seed, steps=steps, filtered=filtered, **shared.pairs(option, "--option")
    )
    shared.warn(posterior.warnings)
    beliefs = {name: posterior[name] for name in node or posterior}
    tables = {
        name: own if isinstance(own, pd.Series | pd.DataFrame) else own.summary() for name, own in beliefs.items()
    }
    facts = {name: getattr(posterior, name) for name in ("log_evidence", "converged", "ess", "collapsed", "edge_mass")}
    facts = {name: value for name, value in facts.items() if value is not None}
    if out:
        write_table(posterior.to_frame(node), out)
    if as_json:
        listed = {
            name: own.to_dict() if isinstance(own, pd.Series) else own.to_dict("records")
            for name, own in tables.items()
        }
        plain = {name: value.tolist() if isinstance(value, pd.Series) else value for name, value in facts.items()}
        shared.print_json({"method": posterior.method, **plain, "warnings": posterior.warnings, "posterior": listed})
    elif not out:
        for name, own in tables.items():
            if isinstance(own, pd.Series):
                print(f"{name}: " + "  ".join(f"{state} {value:.4g}" for state, value in own.items()))
            else:
                shared.print_table(own, str(name))
        if posterior.index is None:
            print(
                "\n"
                + "  ".join(
                    f"{name}: {value if isinstance(value, bool) else format(value, '.6g')}"
                    for name, value in facts.items()
                )
            )
        else:
            shared.print_table(pd.DataFrame(facts), "By case")


def decide(
    model: ModelName,
    evidence: Evidence = None,
    steps: Steps = None,
    settings: Settings = None,
    task: TaskName = None,
    as_json: Json = False,
) -> None:
    """Find the best policy of a decision network."""
    import pandas as pd

    import graphs

    opened = shared.open_model(model, settings, task)
    best = graphs.decide(opened, read_evidence(opened, evidence, None), steps=steps)
    if as_json:
        policy = {
            name: shared.records(own.to_frame()) if isinstance(own, pd.Series) else own
            for name, own in best.policy.items()
        }
        return shared.print_json({"expected_utility": best.expected_utility, "policy": policy})
    print(f"expected utility: {best.expected_utility:.8g}")
    for name, own in best.policy.items():
        shared.print_table(own.to_frame(), name) if isinstance(own, pd.Series) else print(f"{name}: {own}")
    return None


def replay(
    source: Annotated[Path, Argument(metavar="IN.mat", help="A MAT file with SPM's struct array MDP.")],
    out: Annotated[Path, Option(help="The MAT file to write.")],
    plot: Annotated[Path | None, Option(help="Plot one trial here, as .svg, .png or .pdf.")] = None,
    trial: Annotated[int | None, Option(min=1, help="The trial to plot; by default the first.")] = None,
    method: Method = None,
    seed: Seed = 0,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Solve an SPM MDP struct array, and write it with SPM's fields."""
    import graphs
    from graphs.formats.spm.replay import count_trials

    if trial and not plot:
        raise ModelError("--trial chooses the trial for --plot, so it needs that too.")
    if trial and trial > (count := count_trials(source)):
        raise ModelError(f"{source} has no trial {trial}: its last is {count}.")
    solved = graphs.replay(source, out, method=method, seed=seed)
    if plot:
        graphs.plot_trial(solved.run, trial or 1, plot)
    if not solved.has_traces:
        shared.warn(["The neural traces xn and vn would take over half a GiB, so they were left out."])
    if as_json:
        shared.print_json({"out": str(out), "trials": int(solved), "passed_through": solved.passed_through})
        return
    print(f"Solved {solved:d} {'trial' if solved == 1 else 'trials'} into {out}")
    if solved.passed_through:
        print(f"Passed through, with no effect: {', '.join(solved.passed_through)}")
