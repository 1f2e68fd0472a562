"""Finds the reference cases by listing a folder: ours, or the one that ZOO_REFERENCE names."""

import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("ZOO_REFERENCE") or Path(__file__).parent / "cases")


def cases(pattern):
    """Each case of each matching file, with the file's other fields as defaults."""
    if not FOLDER.is_dir():
        raise pytest.UsageError(f"ZOO_REFERENCE names {FOLDER}, which is not a folder.")
    for path in sorted(FOLDER.glob(pattern)):
        content = json.loads(path.read_text("utf-8"))
        for number, case in enumerate(content.pop("cases", [{}])):
            yield pytest.param(content | case, id=f"{path.stem}-{number}-{case.get('name', '')}")


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", list(cases(metafunc.definition.get_closest_marker("cases").args[0])))
