"""Questions that the graph alone answers."""

from collections.abc import Iterable
from typing import Any

import networkx as nx

from graphs.core.errors import ModelError, listing, unknown
from graphs.declare.network import as_network

Names = str | Iterable[str]


def _known(graph: nx.DiGraph, names: Names) -> set[str]:
    listed = {names} if isinstance(names, str) else set(names)
    for name in listed:
        if name not in graph:
            raise unknown("node", name, graph)
    return listed


def independent(model: Any, these: Names, those: Names, given: Names = (), *, steps: int | None = None) -> bool:
    """Whether two sets of nodes are d-separated. In a temporal network, name them as `mood[0]`."""
    graph = as_network(model).structure(steps)
    first, second, known = (_known(graph, names) for names in (these, those, given))
    if shared := (first & second) | ((first | second) & known):
        raise ModelError(f"{listing(sorted(shared))} stands in more than one part of the question.")
    return nx.is_d_separator(graph, first, second, known)


def markov_blanket(model: Any, node: str, *, steps: int | None = None) -> list[str]:
    """A node's parents, children and children's other parents, in the declared order."""
    graph = as_network(model).structure(steps)
    _known(graph, [node])
    neighbours = nx.moral_graph(graph)[node]
    return [name for name in graph if name in neighbours]
