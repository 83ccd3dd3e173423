"""A single HTTP request with a limit on the response's size."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

import trio

from harness.errors import ToolError
from harness.protocols import Job

if TYPE_CHECKING:
    import ssl

    import httpx

CONNECT_SECONDS = 30


async def http_request(
    job: Job,
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    content: bytes | None = None,
    json: object = None,
    limit: int = 16 * 2**20,
) -> "httpx.Response":
    """Send one HTTP request and read the whole response.

    The operation's key is sent as `Idempotency-Key`. Nothing is retried, and redirects are not followed.
    Cancellation closes the connection; the server may still act on the request.

    Args:
        job: The running job.
        method: The HTTP method.
        url: The URL to request.
        headers: Additional request headers.
        content: The request body, as bytes.
        json: The request body, as a value to encode as JSON.
        limit: The largest response body to accept, in bytes after decompression.

    Returns:
        The response, whatever its status.

    Raises:
        ToolError: If no response arrives, or its body is larger than `limit`.
    """
    import httpx

    context = await trio.to_thread.run_sync(_ssl_context)
    try:
        async with (
            httpx.AsyncClient(
                verify=context,
                timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
                headers={"Idempotency-Key": job.operation.key},
            ) as client,
            client.stream(method, url, headers=headers, content=content, json=json) as response,
        ):
            body = bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > limit:
                    raise ToolError(f"The answer is larger than {limit:,} bytes.")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # The error's message may quote a header or the URL, and either may contain a secret.
        raise ToolError(f"The request failed ({type(error).__name__}).") from error
    if response.headers.pop("Content-Encoding", None):  # The body is already decompressed.
        response.headers.pop("Content-Length", None)
    return httpx.Response(
        response.status_code, headers=response.headers, content=bytes(body), request=response.request
    )


@cache
def _ssl_context() -> "ssl.SSLContext":
    import httpx

    return httpx.create_ssl_context()
