"""All marginals, with a different fifth of the nodes observed in each case, beside pyAgrum and pgmpy."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import graphs
from benchmarks.timing import DATA, Result, peak_memory, seconds

CASES, SINGLES = 10_000, 40


def sampled_cases(net: graphs.Network, rng: np.random.Generator) -> pd.DataFrame:
    drawn = {}
    for cpd in net.to_pgmpy().cpds:
        rows = np.moveaxis(cpd.values, 0, -1)[tuple(drawn[parent] for parent in cpd.variables[1:])]
        drawn[cpd.variable] = (rows.cumsum(-1)[..., :-1] < rng.random((CASES, 1))).sum(1)
    return pd.DataFrame({name: np.array(net.states[name])[own] for name, own in drawn.items()}).mask(
        rng.random((CASES, len(drawn))) > 0.2
    )


def marginals(name: str) -> Iterator[Result]:
    path = DATA / f"nets/bif/{name}.bif"
    net = graphs.read(path)
    table, nodes = sampled_cases(net, np.random.default_rng(0)), list(net)
    cases = [row.dropna().to_dict() for _, row in table.head(SINGLES).iterrows()]

    def ours(evidence: object) -> list:
        posterior = graphs.infer(net, evidence)
        return [posterior[node] for node in nodes]

    one = seconds(lambda: ours(cases[0])), seconds(lambda: [ours(case) for case in cases], 3) / SINGLES, peak_memory()
    first = seconds(lambda: ours(table))
    many = first, seconds(lambda: ours(table), 5 if first < 1 else 1), peak_memory()

    import pyagrum
    from pgmpy.inference import VariableElimination

    engine = pyagrum.LazyPropagation(pyagrum.loadBN(str(path)))

    def theirs(case: dict) -> list:
        engine.setEvidence(case)
        engine.makeInference()
        return [engine.posterior(node) for node in nodes]

    def best_of_threads(threads: int) -> float:
        engine.setNumberOfThreads(threads)
        return seconds(lambda: [theirs(case) for case in cases], 2) / SINGLES

    for expected, found in zip(theirs(cases[-1]), ours(table.head(SINGLES)), strict=True):
        np.testing.assert_allclose(found.iloc[-1], expected.toarray(), atol=1e-5)
    each = min(map(best_of_threads, (1, 2)))
    yield Result(f"`{name}`, one case", "pyAgrum", one[0], one[1], each, one[2])
    yield Result(f"`{name}`, {CASES:,} cases", "pyAgrum", many[0], many[1], each * CASES, many[2])
    if name in ("alarm", "hepar2"):
        oracle = VariableElimination(net.to_pgmpy())
        slow = seconds(
            lambda: [oracle.query([node], cases[0], show_progress=False) for node in nodes if node not in cases[0]], 2
        )
        yield Result(f"`{name}`, one case", "pgmpy", one[0], one[1], slow, one[2])
