import subprocess
import sys
from pathlib import Path

import pytest


def test_the_public_surface_is_the_pinned_one():
    pytest.importorskip("temporalio", reason="the extra temporal is not installed")
    from tests.surface import surface

    assert surface() == Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_importing_loads_no_library_that_only_some_need():
    script = "import sys, harness; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    heavy = {"PIL", "click", "genai_prices", "hypothesis", "jsonschema", "mcp", "psycopg", "rich", "yaml"}
    assert not loaded & heavy
