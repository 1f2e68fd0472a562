"""XMLBIF 0.3, with decision and utility variables."""

from pathlib import Path
from xml.etree.ElementTree import Element

from graphs.core.errors import ModelError, unknown
from graphs.declare.nodes import Kind
from graphs.formats import markup
from graphs.formats.entries import Entry, check_names, define

KINDS: dict[str, Kind] = {"nature": "chance", "decision": "decision", "utility": "utility"}


def read(path: Path) -> tuple[str, list[Entry]]:
    networks = markup.parse(path, "bif").findall("network")
    if len(networks) != 1:
        raise ModelError(f"It must hold one <NETWORK>, not {len(networks)}.")
    entries: list[Entry] = []
    for variable in networks[0].iterfind("variable"):
        name, kind = "".join(markup.texts(variable, "name")), variable.get("type", "nature").lower()
        if not name:
            raise ModelError(f"Variable number {len(entries) + 1} has no <NAME>.")
        if kind not in KINDS:
            raise unknown("type", kind, KINDS, f"of node '{name}'")
        entries.append(Entry(name, KINDS[kind], markup.texts(variable, "outcome", "value")))
    by_name = {entry.name: entry for entry in entries}
    for definition in (part for part in networks[0] if part.tag in ("definition", "probability")):
        name = "".join(markup.texts(definition, "for"))
        define(by_name, name, markup.texts(definition, "given"), " ".join(markup.texts(definition, "table")).split())
    return "".join(markup.texts(networks[0], "name")), entries


def write(name: str, entries: list[Entry]) -> str:
    check_names(entries, markup.PRINTABLE, markup.PRINTABLE, "XML keeps no control characters or outer spaces")
    root, types = Element("BIF", VERSION="0.3"), {kind: word for word, kind in KINDS.items()}
    network = markup.add(root, "NETWORK")
    markup.add(network, "NAME", name)
    for entry in entries:
        variable = markup.add(network, "VARIABLE", TYPE=types[entry.kind])
        markup.add(variable, "NAME", entry.name)
        for state in entry.states or ["0"]:
            markup.add(variable, "OUTCOME", state)
    for entry in entries:
        definition = markup.add(network, "DEFINITION")
        markup.add(definition, "FOR", entry.name)
        for parent in entry.parents:
            markup.add(definition, "GIVEN", parent)
        if entry.numbers is not None:
            markup.add(definition, "TABLE", " ".join(entry.rows()))
    return markup.document(root)
