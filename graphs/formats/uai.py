"""The UAI competition's format for Bayesian networks. Nodes and states are named by their numbers, from 0."""

import itertools
import re
from pathlib import Path

from graphs.core.errors import ModelError
from graphs.formats.entries import Entry, parse_numbers

MOST_STATES = 1_000_000


def read(path: Path) -> tuple[str, list[Entry]]:
    listed = re.sub(r"#.*", "", path.read_text("utf-8-sig")).split()
    words = iter(listed)

    def whole(what: str, least: int, most: int) -> int:
        word = next(words, None)
        if word is None:
            raise ModelError(f"It ends before {what}.")
        if not (word.isdecimal() and len(word) < 12 and least <= int(word) <= most):
            raise ModelError(f"Expected {what}, a whole number from {least} to {most}, but found '{word[:20]}'.")
        return int(word)

    if (kind := next(words, "nothing")).upper() != "BAYES":
        raise ModelError(f"It must start with BAYES, not {kind[:20]}. Markov networks are not supported.")
    count = whole("the number of variables", 1, len(listed))
    sizes = [whole(f"the size of variable {n}", 1, min(MOST_STATES, len(listed))) for n in range(count)]
    if sum(sizes) > len(listed):
        raise ModelError("It ends before all of its tables.")
    entries = [Entry(str(n), "chance", [str(state) for state in range(size)]) for n, size in enumerate(sizes)]
    scopes = []
    for table in range(whole("the number of tables", count, count)):
        length = whole(f"the length of scope {table}", 1, count)
        scopes.append([whole(f"a variable of scope {table}", 0, count - 1) for _ in range(length)])
    for *parents, child in scopes:
        if entries[child].numbers is not None:
            raise ModelError(f"Variable {child} is last in two scopes, so it would have two tables.")
        length = whole(f"the length of the table of variable {child}", 1, len(listed))
        entries[child].parents = [str(parent) for parent in parents]
        entries[child].numbers = parse_numbers(itertools.islice(words, length), str(child))
    if (extra := next(words, None)) is not None:
        raise ModelError(f"It goes on with '{extra[:20]}' after its last table.")
    return "", entries
