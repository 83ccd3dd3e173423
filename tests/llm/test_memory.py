import gc

import httpx

import harness
from harness.testing import ProviderServer


async def test_a_request_body_is_freed_without_a_collection():
    def held():
        return sum(type(each) is httpx.Request for each in gc.get_objects())

    gc.disable()
    try:
        before = held()
        async with ProviderServer(["Hello."]) as server:
            model = harness.model("chat/small", base_url=server.url)
            await harness.Agent(model, store=harness.MemoryStore()).run("Hi.")
        assert held() == before
    finally:
        gc.enable()
