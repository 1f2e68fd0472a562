import json
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

# Workers and subprocesses share their compilations, and the user's own cache is left alone.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir(), f"beliefzoo-tests-{Path.home().name}"))
)


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the `zoo` command in this process, in a scratch folder."""
    from zoo.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["zoo", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        assert stopped.value.code == status, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in arguments and not status else None)

    return run
