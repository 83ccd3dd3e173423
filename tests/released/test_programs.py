"""Programs written from a release's docs keep working. The copies are `.txt`, so no formatter edits them."""

import re
import runpy
from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("0.1.0")
EXAMPLES = dict(
    re.findall(r"^## (\S+)\n\n```python\n(.*?)^```$", (RELEASE / "examples.txt").read_text(), re.M | re.S)
)


def test_every_example_of_the_release_is_found():
    assert len(EXAMPLES) == 29


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_released_example_still_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(EXAMPLES[name])
    runpy.run_path("example.py", run_name="__main__")


def test_the_released_service_still_builds_asks_and_deploys(tmp_path, monkeypatch):
    testclient = pytest.importorskip("starlette.testclient")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BUILD", "true")
    monkeypatch.setenv("ROLLOUT_SECONDS", "0")
    monkeypatch.delenv("STORE", raising=False)
    service = runpy.run_path(str(RELEASE / "service.txt"))
    with testclient.TestClient(service["app"]) as client:
        assert client.put("/r1/messages/m1", json={"text": "1.4.0"}).json() == {"new": True}
        assert client.put("/r1/messages/m1", json={"text": "1.4.0"}).json() == {"new": False}
        assert client.get("/r1/result").json()["status"] == "needs_approval"
        assert client.put("/r1/approvals/c2", json={"approved": True}).json() == {"new": True}
        assert client.get("/r1/result").json()["text"] == "Noted: 1.4.0 is live"
    assert Path("builds.txt").read_text() == "1.4.0\n"
