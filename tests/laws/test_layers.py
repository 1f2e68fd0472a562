"""Law 9, and the direction of imports. Deferred imports, and those for types alone, count too."""

import ast
from pathlib import Path

import networkx as nx

import graphs
import zoo

ROOT = Path(graphs.__file__).parents[1]
DECLARED = ("zoo.models", "zoo.variants", "zoo.examples")
LAYERS = [
    ("zoo.cli",),
    ("zoo.report",),
    DECLARED,
    ("zoo.studies", "zoo.catalogue", "zoo.model"),
    ("zoo.fitting", "zoo.simulation", "zoo.papers"),
    ("zoo.results",),
    ("zoo.data", "zoo.tasks"),
    ("graphs.drawing", "graphs.formats"),
    ("graphs.comparison",),
    ("graphs.agents",),
    ("graphs.inference",),
    ("graphs.declare",),
    ("graphs.core",),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text("utf-8"))
    for package in ("graphs", "zoo")
    for path in (ROOT / package).rglob("*.py")
}


def imported(module):
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def folder(module):
    return ".".join(module.split(".")[:2])


def test_imports_point_down_and_make_no_circle():
    rank = {name: place for place, layer in enumerate(LAYERS) for name in layer}
    edges = [
        (module, other) for module in MODULES for other in imported(module) if other in MODULES and other != module
    ]
    assert len(edges) > 500
    inner = [(folder(a), folder(b)) for a, b in edges if "." in b and folder(a) != folder(b)]
    assert [(a, b) for a, b in inner if rank[a] > rank[b]] == []
    assert list(nx.simple_cycles(nx.DiGraph(inner))) == []
    assert list(nx.simple_cycles(nx.DiGraph(edges))) == []
    # The packages' own names reach every layer, so only the top may use them.
    assert {folder(a) for a, b in edges if b in ("zoo", "graphs")} <= {*DECLARED, "zoo.cli", "zoo.report"}


def test_law_9_a_model_holds_no_inference_and_needs_only_public_names():
    public = {"graphs": set(graphs.__all__), "zoo": set(zoo.__all__)}
    for module in (module for module in MODULES if module.startswith(DECLARED)):
        ours = [other for other in imported(module) if other.startswith(("graphs", "zoo"))]
        assert [other for other in ours if other not in public and not other.startswith(DECLARED)] == [], module
        for node in ast.walk(MODULES[module]):
            if isinstance(node, ast.ImportFrom) and node.module in public:
                assert {alias.name for alias in node.names} <= public[node.module], module
            if isinstance(node, ast.Attribute):
                assert node.attr not in ("scan", "fori_loop", "while_loop", "blueprint", "dynamics"), module
                assert not node.attr.startswith("_") or node.attr.endswith("__"), module
                if isinstance(node.value, ast.Name) and node.value.id in public:
                    assert node.attr in public[node.value.id], module
