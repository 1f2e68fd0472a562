import json
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")


def test_input_past_each_limit_is_refused_quickly_and_in_little_memory(tmp_path):
    import past_limits

    outcomes = json.loads(subprocess.check_output([sys.executable, past_limits.__file__], cwd=tmp_path))
    expected = {name: f"refused: .*{message}" for name, (_, message) in past_limits.CASES.items()}
    assert {name: outcomes[name] for name in expected if not re.match(expected[name], outcomes[name])} == {}
