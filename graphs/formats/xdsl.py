"""GeNIe's XDSL. The last parent varies fastest."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from graphs.core.errors import ModelError, unknown
from graphs.declare.nodes import Kind
from graphs.formats import markup
from graphs.formats.entries import Entry, check_names, parse_numbers

KINDS: dict[str, Kind] = {"cpt": "chance", "deterministic": "chance", "decision": "decision", "utility": "utility"}


def _words(element: Element, *tags: str) -> list[str]:
    return " ".join(markup.texts(element, *tags)).split()


def read(path: Path) -> tuple[str, list[Entry]]:
    root = markup.parse(path, "smile")
    if root.find("dynamic") is not None:
        raise ModelError("It is a dynamic network (<dynamic>). Unroll it in GeNIe first.")
    entries, sums = [], []
    for element in root.iterfind("nodes/*"):
        name = element.get("id", "")
        if element.tag == "mau" and element.find("weights") is not None:
            sums.append(element)
            continue
        if element.tag not in KINDS:
            raise unknown("kind of node", element.tag, [*KINDS, "mau with weights"], f"for '{name}'")
        states = [state.get("id", "") for state in element.iterfind("state")]
        numbers = parse_numbers(_words(element, "probabilities", "utilities"), name)
        if element.tag == "deterministic":
            numbers = np.array(
                [[result == state for state in states] for result in _words(element, "resultingstates")], float
            )
        entries.append(Entry(name, KINDS[element.tag], states, _words(element, "parents"), numbers))
    if sums:
        _apply_weights(entries, sums)
    return root.get("id", ""), entries


def _apply_weights(entries: list[Entry], sums: list[Element]) -> None:
    """Utilities are summed here, so the weights of GeNIe's additive node go into their tables."""
    name, utilities = sums[0].get("id", ""), {entry.name: entry for entry in entries if entry.kind == "utility"}
    parents, weights = _words(sums[0], "parents"), parse_numbers(_words(sums[0], "weights"), name)
    if len(sums) > 1 or sorted(parents) != sorted(utilities) or len(weights) != len(parents):
        raise ModelError(f"Node '{name}': only one <mau> is supported, with one weight for each utility node.")
    for parent, weight in zip(parents, weights, strict=True):
        utilities[parent].numbers = utilities[parent].numbers * weight


def write(name: str, entries: list[Entry]) -> str:
    check_names(entries, r"[^\s\x00-\x1f]+", markup.PRINTABLE, "XDSL allows no spaces in a node's name")
    root = Element("smile", version="1.0", id=re.sub(r"\W", "_", name), numsamples="10000")
    nodes = markup.add(root, "nodes")
    for entry in entries:
        element = markup.add(nodes, "cpt" if entry.kind == "chance" else entry.kind, id=entry.name)
        for state in entry.states:
            markup.add(element, "state", id=state)
        if entry.parents:
            markup.add(element, "parents", " ".join(entry.parents))
        if entry.numbers is not None:
            markup.add(element, "probabilities" if entry.states else "utilities", " ".join(entry.rows()))
    return markup.document(root)
