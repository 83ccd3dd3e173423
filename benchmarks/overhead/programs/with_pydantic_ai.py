# mypy: ignore-errors
"""pydantic-ai. It has no store of its own, so it writes nothing."""

import asyncio

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models import create_async_httpx2_client
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.overhead.programs.common import MODEL, NO_LIMIT, Job, fetch, given, measured, shell


async def read(_, events) -> None:
    async for _ in events:
        pass


async def main(job: Job) -> None:
    provider = OpenAIProvider(http_client=create_async_httpx2_client(timeout=NO_LIMIT))
    agent = Agent(OpenAIResponsesModel(MODEL, provider=provider), tools=[shell if job.shell else fetch])
    options = {
        "usage_limits": UsageLimits(request_limit=None),
        "event_stream_handler": read if job.stream else None,
    }
    with measured():
        await asyncio.gather(*(agent.run(job.prompt, **options) for _ in range(job.sessions)))


asyncio.run(main(given()))
