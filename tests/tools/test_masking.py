import json
import os
import random
import sys
from pathlib import Path

import pytest
import trio

import harness
from harness.primitives.process.masking import Masker
from harness.testing import ScriptedModel
from harness.testing import call as scripted_call
from harness.tools import bash, edit, mcp, peek, write
from harness.util.variables import mask_variables
from tests.tools.puppet import Rig, batch, call

TOKEN = "tk9Qx7Lm2Vb8Rz4Nc6Wd1Hs5Jf3Gp0Ya"


@pytest.fixture
def rig(tmp_path, monkeypatch):
    def function(context: harness.ToolContext) -> dict:
        """Report."""
        context.progress(f"using {TOKEN}")
        return {"token": TOKEN}

    def notes() -> harness.protocols.Document:
        """Attach."""
        return harness.document(TOKEN.encode())

    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    rig = Rig([], store=harness.FileStore())
    rig.agent = harness.Agent(
        rig.model,
        tools=[bash(), write(), edit(), function, notes],
        workspace=tmp_path,
        store=rig.store,
        env={"SHOP_TOKEN": TOKEN, "DATABASE_URL": "postgres://app:p%40ss-w0rd9@db/shop"},
        settings=harness.Settings(grace=600, max_result_tokens=300, max_output_bytes=5000),
    )
    return rig


async def test_no_piece_of_a_secret_reaches_an_event_or_the_disk(rig, tmp_path, private_home):
    commands = [
        "env | grep -e SHOP -e DATABASE; echo $SHOP_TOKEN >used",
        "for i in $(seq 2000); do printf %s. $SHOP_TOKEN; done",
        "printf %s ${SHOP_TOKEN:0:9}; sleep 0.1; echo ${SHOP_TOKEN:9}",
        "echo $SHOP_TOKEN | cut -c-20; echo $SHOP_TOKEN | cut -c9-",
        "echo $SHOP_TOKEN | grep --color=always Vb8",
        "printf %s ${SHOP_TOKEN:0:10}; kill -9 $$",
    ]
    async with rig.agent.open() as session:
        events = session.events()
        await session.send(
            batch(*(call("Bash", command=c) for c in commands), call("function"), call("notes"))
        )
    seen = " ".join([event.text async for event in events])
    assert "SHOP_TOKEN=[masked]" in seen and "://app:[masked]@db" in seen and "using [masked]" in seen
    files = [path for path in private_home.rglob("*") if path.is_file()]
    assert any(path.name == "output.txt" for path in files)
    seen += " ".join(path.read_text(errors="replace") for path in files)
    assert not [at for at in range(len(TOKEN) - 5) if TOKEN[at : at + 6] in seen] and "w0rd9" not in seen
    assert (tmp_path / "used").read_text() == f"{TOKEN}\n"


@pytest.mark.parametrize("source", ["env", "server"])
async def test_what_an_mcp_server_returns_is_masked(source):
    script, secret = str(Path(__file__).with_name("mcp_server.py")), {"SHOP_TOKEN": TOKEN}
    given = secret if source == "server" else {"SHOP": TOKEN}
    rig = Rig([])
    rig.agent = harness.Agent(
        rig.model,
        tools=[mcp("s", command=sys.executable, args=[script], env=given)],
        store=rig.store,
        env=secret if source == "env" else {},
        settings=harness.Settings(grace=600),
    )
    _, said = await rig.one("s__about")
    assert [json.loads(said)["env"][name] for name in given] == ["[masked]"]


async def test_a_peek_and_a_heartbeat_are_masked(autojump_clock):
    async def slow(context: harness.ToolContext) -> None:
        """Work."""
        context.progress(f"using {TOKEN}")
        await trio.sleep(1000)

    script = [scripted_call("slow"), scripted_call("Peek", call="c1"), "Waiting.", "Done."]
    model, store = ScriptedModel(script), harness.MemoryStore()
    agent = harness.Agent(
        model,
        tools=[slow, peek()],
        store=store,
        env={"SHOP_TOKEN": TOKEN},
        settings=harness.Settings(heartbeat=600),
    )
    await agent.run("Go.", session="s")
    heartbeat, peeked = (model.requests[turn].items[-1].text for turn in (1, 2))
    assert "still run" in heartbeat and "using [masked]" in heartbeat and peeked == "using [masked]"
    assert TOKEN not in repr([commit async for commit in store.read("s")])


def test_a_stream_is_masked_like_the_whole_however_it_is_divided():
    rng = random.Random(3)
    masks = [(b"abcabd", b"#"), (b"abca", b"%"), (b"dd", b"!")]
    for _ in range(300):
        data, masker = bytes(rng.choices(b"abcd", k=20)).replace(b"c", b"abcab"), Masker(masks)
        size = rng.randint(1, 9)
        got = b"".join(masker.feed(data[at : at + size]) for at in range(0, len(data), size))
        for secret, mask in masks:
            data = data.replace(secret, mask)
        assert got + masker.finish(cut_short=False) == data


@pytest.mark.parametrize(
    ("name", "value", "printed", "shown"),
    [
        ("SECRET_KEY_BASE", TOKEN, TOKEN, "[masked]"),
        *((name, TOKEN, TOKEN, "[masked]") for name in ("SSHPASS", "DB_PW", "API_KEYS", "GITHUB_TOKENS")),
        ("SORT_KEYS", "name,created", "name,created", None),
        ("GH_PAT", f"{TOKEN}\n", f"{TOKEN}.", "[masked]."),
        ("DB_PASSWORD", 'a"b\\cdéfgh', json.dumps('a"b\\cdéfgh'), '"[masked]"'),
        ("DB", "postgres://a:p%40ss-w0rd9@h/", "p@ss-w0rd9", "[masked]"),
        ("DB", "host=h password=hunter2222", "hunter2222", "[masked]"),
        ("REMOTE", f"https://{TOKEN}@h/r", TOKEN, "[masked]"),
        ("DB", "redis://:abc@h", "abc redis://:abc@h", "abc redis://:[masked]@h"),
        (
            "DB",
            "x://shopping:shopping@h",
            "shopping x://shopping:shopping@h",
            "shopping x://shopping:[masked]@h",
        ),
        ("PGPASSWORD", "postgres", "postgres PGPASSWORD=postgres", "postgres PGPASSWORD=[masked]"),
        ("USE_TOKEN", "true", "USE_TOKEN=true", None),
        ("MAX_TOKENS", "100000000", "100000000", None),
        ("TOKEN_FILE", "secrets/token", "secrets/token", None),
        ("APP_CREDENTIALS", os.path.dirname(__file__), __file__, None),
        ("APP_SECRET", "my-own-project-secret", "my-own-project", None),
    ],
)
def test_secrets_are_masked_and_ordinary_text_is_not(name, value, printed, shown):
    assert mask_variables(printed, {name: value}) == (shown or printed)


@pytest.mark.parametrize(
    "step",
    [
        call("Write", path="f", content="A=[masked]\nB=2\n"),
        call("Edit", path="f", old="A=[masked]\nB=1", new="A=[masked]\nB=2"),
        call("Edit", path="f", old="B=1", new="B=[masked]"),
    ],
)
async def test_the_mask_is_not_written_over_a_secret(rig, tmp_path, step):
    (tmp_path / "f").write_text(f"A={TOKEN}\nB=1\n")
    status, why = await rig.one(step[0], **step[1])
    assert status == "failed" and "stands for a secret" in why
    assert (tmp_path / "f").read_text() == f"A={TOKEN}\nB=1\n"


async def test_writing_the_mask_elsewhere_is_said(rig):
    status, said = await rig.one("Write", path="f", content="A=[masked]")
    assert status == "completed" and "as plain text" in said
