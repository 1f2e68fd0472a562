"""BIF, through pgmpy."""

import math
import re
from pathlib import Path

from pgmpy.readwrite import BIFReader, BIFWriter

from graphs.core.errors import ModelError, unknown
from graphs.formats.entries import Entry, check_names, to_network


def read(path: Path) -> tuple[str, list[Entry]]:
    # pgmpy ends a block only at a brace that is directly followed by a line feed.
    text = "".join(line.rstrip() + "\n" for line in path.read_text("utf-8-sig").splitlines())
    text = re.sub(r"\}[ \t]*(?=//|/\*|variable\s|probability\s*\()", "}\n", text)
    if row := re.search(r"[{;]\s*default\s+[\d.]", text):
        raise ModelError(
            f"Line {text.count(chr(10), 0, row.end()) + 1}: `default` rows are not supported. List each row."
        )
    _check_claimed_sizes(text)
    try:
        reader = BIFReader(string=text or " ")
    except Exception as error:  # pgmpy has no error of its own for a malformed file
        raise ModelError(f"It is not valid BIF{_failed_block(error)} ({type(error).__name__}: {error}).") from None
    for name in reader.variable_parents:
        if name not in reader.variable_states:
            raise unknown("node", name, reader.variable_states)
    entries = [Entry(name, "chance", reader.variable_states[name]) for name in reader.variable_names]
    for entry in entries:
        if entry.name in reader.variable_cpds:
            entry.parents, entry.numbers = reader.variable_parents[entry.name], reader.variable_cpds[entry.name].T
    return reader.network_name or "", entries


def _check_claimed_sizes(text: str) -> None:
    """pgmpy allocates a table from its heading, before it reads any row."""
    sizes = dict(re.findall(r"\bvariable\s+(\S+?)\s*\{[^{}\[]{0,1000}\[\s*(\d{1,9})\s*\]", text))
    for heading in re.findall(r"\bprobability\s*\(([^()]*)\)", text):
        names = re.findall(r"[^\s,|]+", heading)
        if math.prod(int(sizes.get(name, 1)) for name in names) > len(text):
            raise ModelError(f"Node '{names[0]}': its table needs more numbers than the file holds. Is it cut off?")


def _failed_block(error: Exception) -> str:
    """The heading of the block that pgmpy was reading, which its error leaves out."""
    trace = error.__traceback__
    block = trace.tb_next.tb_frame.f_locals.get("block_content", "") if trace and trace.tb_next else ""
    return f" at '{block.split('{')[0].strip()[:80]}'" if block else ""


def write(name: str, entries: list[Entry]) -> str:
    for entry in entries:
        if entry.kind != "chance":
            raise ModelError(f"BIF cannot hold the {entry.kind} node '{entry.name}'. Use .xmlbif, .net or .xdsl.")
    word = r"(?!.*(//|/\*))[^\s,;(){}|\"]+"
    check_names(entries, word, word, "BIF allows no spaces, commas, semicolons, quotes, bars or brackets")
    if len({entry.name.lower() for entry in entries}) < len(entries):
        raise ModelError("Two node names differ only in letter case, which BIF readers confuse. Use .xmlbif.")
    return str(BIFWriter(to_network(re.sub(r"\W", "_", name), entries).to_pgmpy()))
