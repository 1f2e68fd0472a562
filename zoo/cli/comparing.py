"""The command that sets methods of inference beside the exact one."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from graphs.core.errors import ModelError
from zoo.cli import shared
from zoo.cli.queries import EvidenceFile, Filtered, read_evidence
from zoo.cli.shared import (
    DesignFile,
    Evidence,
    Force,
    Json,
    ModelName,
    Picture,
    Seed,
    Settings,
    Steps,
    TaskName,
    Trials,
)


def named_schemes(model: Any, methods: list[str] | None) -> list[Any] | None:
    """`NAME:a=1,b=2` gives a method its settings."""
    from graphs.inference.methods import choose

    specs: Any = map(shared.split_spec, methods or ())
    return [choose(model.methods, name, **settings) if settings else name for name, settings in specs] or None


def findings_of(model: Any, seed: int) -> tuple[Any, list[str]]:
    """What a paper's own model shows about its approximation: a figure, and sentences."""
    is_as_published = model.paper and model.paper.findings and not (model.base or model.values)
    return model.paper.findings(model.reproduction(seed=seed)) if is_as_published else (None, [])


def on_evidence(model: Any, given: Any, by_node: bool, out: Path | None, as_json: bool, **settings: Any) -> None:
    import graphs
    from graphs.drawing.style import save
    from zoo.results.plots import plot

    table = graphs.compare(model, given, **settings)
    figure, sentences = findings_of(model, settings["seed"]) if given is None else (None, [])
    if out:
        save(plot(figure), out) if figure else table.draw(out)
    shown = table.by_node if by_node else table
    if as_json:
        shared.warn([*table.notes, *sentences])
        return shared.print_json(shared.records(shown.assign(reference=table.reference)))
    shared.print_table(shown, f"Against {table.reference}")
    if figure:
        numbers = figure.numbers().pivot_table("y", "series", "x", sort=False)
        shared.print_table(numbers.rename_axis("condition"), figure.caption)
    return print("\n".join(["", *table.notes, *sentences]).rstrip())


def as_records(found: Any, by_node: bool) -> list[dict[str, Any]]:
    """One for each method, with its rows of the other tables."""
    listed = shared.records((found.by_node if by_node else found.beliefs).assign(reference=found.reference))
    for record in () if by_node else listed:
        tables = {name: getattr(found, name) for name in ("behaviour", "ranges")}
        for name, table in tables.items():
            if table is not None and record["method"] in table.index:
                record[name] = shared.records(table.loc[record["method"]])
    return listed


def compare(
    model: ModelName,
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME[:SETTING=VALUE]", help="A method to compare; by default the model's own."),
    ] = None,
    ranges: Annotated[
        list[str] | None, Option("--range", metavar="NAME=LOW:HIGH", help="Look along a parameter too.")
    ] = None,
    points: Annotated[int | None, Option(help="Along each range; by default 7.")] = None,
    agents: Annotated[int | None, Option(help="For each method and setting; by default 32.")] = None,
    trials: Trials = None,
    design: DesignFile = None,
    by_node: Annotated[bool, Option("--by-node", help="Give the errors of each node.")] = False,
    example: Annotated[
        bool, Option("--example", help="Compare on the model's example evidence, with no agent.")
    ] = False,
    evidence: Evidence = None,
    evidence_file: EvidenceFile = None,
    steps: Steps = None,
    filtered: Filtered = None,
    seed: Seed = 0,
    settings: Settings = None,
    task: TaskName = None,
    out: Picture = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Set an agent's beliefs and behaviour under each method beside exact inference; or a graph's, on evidence."""
    import zoo

    spans = {name: shared.number_range(text, "--range") for name, text in shared.pairs(ranges, "--range").items()}
    options = {"range": spans or None, "points": points, "agents": agents, "trials": trials, "design": design}
    options = {name: value for name, value in options.items() if value is not None}
    if points and not spans:
        raise ModelError("--points is for a --range.")
    opened = shared.open_model(model, settings, task)
    methods = named_schemes(opened, method)
    if example or evidence or evidence_file or steps or filtered is not None:
        if options:
            raise ModelError(f"--{min(options)} is for an agent's trials, so it does not go with evidence or steps.")
        given = read_evidence(opened, evidence, evidence_file)
        return on_evidence(
            opened, given, by_node, out, as_json, methods=methods, seed=seed, steps=steps, filtered=filtered
        )

    found = zoo.compare(opened, methods, ranges=options.pop("range", None), seed=seed, **options)
    remarks = [*found.sentences, *found.notes, *([] if options or spans else findings_of(opened, seed)[1])]
    if out:
        found.draw(out)
    if as_json:
        shared.warn(remarks)
        return shared.print_json(as_records(found, by_node))
    shared.print_table(found.by_node if by_node else found.beliefs, f"Beliefs, against {found.reference}")
    if found.behaviour is not None:
        shared.print_table(found.behaviour, "Behaviour, on the same stimuli and random numbers")
    if found.ranges is not None:
        shared.print_table(found.most_changed, "Along the ranges")
    return print("\n".join(["", *remarks]).rstrip())
