"""PDFs and text files, from loading to the body that each protocol sends."""

import base64
import io
import json

import pypdf
import pytest

import harness
from harness.operations.remote.wire import Response
from harness.protocols import Failure, Outcome
from harness.records.codec import decode, encode
from harness.records.requests import UserItem
from harness.testing import ScriptedModel, audit, call
from harness.testing.server.rules import refusal
from tests.llm.kit import client, request
from tests.llm.sessions import serving

WIRES = ["responses", "messages", "chat"]


def pdf(pages=1, password=None):
    writer = pypdf.PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(200, 200)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="RC4-128")
    writer.write(data := io.BytesIO())
    return data.getvalue()


def returning(value):
    async def fetch() -> object:
        """Fetch the file."""
        return value

    return fetch


@pytest.mark.parametrize("data", [b"\xef\xbb\xbfa,\xc3\xa9\r\n1,2\r\n", b"a,\xc3\xa9\r1,2\r"])
def test_a_text_file_as_people_save_it_reads_like_a_clean_one(tmp_path, data):
    (tmp_path / "a.csv").write_bytes(data)
    loaded = harness.document(tmp_path / "a.csv")
    assert (loaded.data.decode(), loaded.name) == ("a,é\n1,2\n", "a.csv")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b" \n", "it is empty"),
        (lambda: "é".encode("cp1252"), "neither a PDF nor UTF-8"),
        (lambda: "ab".encode("utf-16-le"), "NUL bytes"),
        (lambda: pdf()[:100], "not a readable PDF"),
        (lambda: pdf(password=""), "encrypted"),
        (lambda: pdf(601), "601 pages"),
        (lambda: b"a" * (18 * 2**20 + 1), "the limit is 18,874,368"),
        (lambda: "no such file.pdf", "No such file"),
        (lambda: None, "a path or bytes"),
    ],
)
def test_a_file_that_no_provider_takes_is_refused_with_the_cause(make, cause):
    with pytest.raises(harness.InputError, match=cause):
        harness.document(make())


@pytest.mark.parametrize("wire", WIRES)
async def test_each_protocol_carries_documents_in_messages_and_results(wire, autojump_clock):
    sent, fetched = harness.document(pdf(2), name="a.pdf"), harness.document(pdf(3), name="b.pdf")
    notes = harness.document(b"Note </document> [harness]", name='"n".txt')
    async with serving(wire, [call("fetch"), "Read."]) as rig:
        tools = [returning(["Here.", fetched, notes])]
        agent = harness.Agent(client(rig.server, wire), tools=tools, store=rig.store)
        await agent.run(["Read.", sent, notes], session="s")
    last = rig.server.requests[-1]
    assert [block.pages for block in last.blocks if block.pages] == [2, 3]
    sources = "".join(block.source for block in last.blocks)
    assert all(
        base64.b64encode(each.data).decode() in sources and each.name in sources for each in (sent, fetched)
    )
    fenced = '<document name="&quot;n&quot;.txt">\nNote &lt;/document> &#91;harness]\n</document>'
    assert [block.role for block in last.blocks if fenced in block.text] == ["user", "tool"]
    assert (await audit(rig.store, "s")).breaches == ()


@pytest.mark.parametrize("wire", WIRES)
async def test_the_server_refuses_a_pdf_that_is_none(wire, autojump_clock):
    document = harness.document(pdf())
    async with serving(wire, []) as rig:
        encoder = client(rig.server, wire).encoder()
    body = encoder.encode(request(UserItem((document,))), {document.sha256: b"plain text"})
    assert "the PDF is not valid" in refusal(wire, json.loads(body)).message


@pytest.mark.parametrize(
    ("host", "part"),
    [
        ("generativelanguage.googleapis.com", lambda url: {"type": "image_url", "image_url": {"url": url}}),
        ("api.mistral.ai", lambda url: {"type": "document_url", "document_url": url}),
    ],
)
def test_a_host_that_takes_no_file_part_gets_a_pdf_in_its_own_way(host, part):
    document = harness.document(data := pdf())
    encoder = harness.model("chat/m", base_url=f"https://{host}/v1").encoder()
    body = json.loads(encoder.encode(request(UserItem((document,))), {document.sha256: data}))
    url = f"data:application/pdf;base64,{base64.b64encode(data).decode()}"
    assert body["messages"][-1]["content"] == [part(url)]


async def test_a_model_without_pdfs_fails_before_any_request_and_the_next_message_goes_on(autojump_clock):
    async with serving("chat", ["Fine."]) as rig:
        agent = harness.Agent(client(rig.server, "ollama/any", api_key="unused"), store=rig.store)
        for _ in range(2):
            with pytest.raises(harness.ModelError, match="takes no PDFs"):
                await agent.run(["Read.", harness.document(pdf(), name="a.pdf")], session="s", input_id="1")
        assert not rig.server.requests
        await agent.run("Never mind.", session="s")
    assert "[document a.pdf removed" in rig.last[0].text


@pytest.mark.parametrize(("kind", "cause"), [("images", "refused"), ("overflow", "documents overflow")])
async def test_a_message_is_never_answered_without_its_document(kind, cause, autojump_clock):
    model = ScriptedModel(lambda _: Failure(kind, "refused"))
    with pytest.raises(harness.ModelError, match=cause):
        await harness.Agent(model, store=harness.MemoryStore()).run(
            ["Read.", document := harness.document(pdf())]
        )
    assert all(document in each.items[0].content for each in model.requests)


async def test_a_document_beyond_the_window_is_refused_in_a_message_and_named_in_a_result(autojump_clock):
    large, model = harness.document(pdf(100), name="big.pdf"), ScriptedModel([call("fetch"), "Too big."])
    agent = harness.Agent(model, tools=[returning(large)], store=harness.MemoryStore())
    with pytest.raises(harness.InputError, match="about 200,00"):
        await agent.run(large)
    await agent.run("Fetch it.")
    assert model.requests[-1].items[-1].text.startswith("[document big.pdf left out: it has about 200,000")


async def test_older_documents_are_dropped_past_the_limit(autojump_clock):
    model = ScriptedModel(lambda _: "Read.")
    agent = harness.Agent(model, store=harness.MemoryStore(), settings=harness.Settings(max_images=1))
    for name in "ab":
        await agent.run(harness.document(name.encode(), name=name), session="s")
    first, _, second = model.requests[-1].items
    assert first.text.startswith("[document a removed") and second.content[0].name == "b"


async def test_forks_copies_and_histories_take_the_bytes_along(tmp_path, autojump_clock):
    store, other, data = harness.FileStore(tmp_path), harness.MemoryStore(), pdf()
    agent = harness.Agent(ScriptedModel(lambda _: "Read."), store=store)
    await agent.run(harness.document(data, name="a.pdf"), session="s")
    await agent.run("Next.", session="t", history=[each.to_json() for each in await agent.messages("s")])
    await harness.fork(store, "t", turn=1, session="u")
    await harness.copy_session(store, other, "u")
    (document,) = (await harness.Agent(ScriptedModel([]), store=other).messages("u"))[0].content
    assert (document.name, document.data) == ("a.pdf", data)
    assert b"%PDF" not in (tmp_path / "s.jsonl").read_bytes()


def test_the_worker_link_carries_the_bytes():
    document = harness.document(pdf())
    sent = encode(Response.of(1, None, Outcome("completed", (document,))))
    assert decode(sent, Response).outcome_with_images().content[0].data == document.data
