"""Resolves a model's URL and authentication headers."""

import os
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from attrs import field, frozen

from harness.errors import ConfigError
from harness.llm.providers import Provider

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")
_SECRET_NAME = re.compile("auth|key|token|secret|cookie|pass|sig|credential", re.IGNORECASE)
_FRAMING = ("content-length", "transfer-encoding")
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "trio-harness"}


@frozen
class Endpoint:
    """Where to send requests. `secrets` are the values to redact from error messages."""

    address: str
    """The scheme, host and port, which are safe to show."""
    host: str = field(repr=False)
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False, hash=False)
    secrets: frozenset[str] = field(repr=False)
    missing_key: str | None = field(repr=False)
    """The environment variable to set, if the provider needs a key and has none."""

    @property
    def is_local(self) -> bool:
        return self.host in ("localhost", "::1", "::") or bool(re.fullmatch(r"(127|0)(\.\d+){3}", self.host))


def read_env(name: str | None) -> str:
    return os.environ.get(name, "").strip() if name else ""


def resolve_endpoint(
    provider: Provider, api_key: str | None, base_url: str | None, headers: Mapping[str, str]
) -> Endpoint:
    """Build an endpoint. Arguments override environment variables.

    Raises:
        ConfigError: A value is invalid. The message never quotes the value, which may be secret.
    """
    if base_url is None:
        url = _parse(provider, read_env(provider.url_variable) or provider.base_url, provider.url_variable)
    else:
        url = _parse(provider, base_url, "the base URL")
    path = url.path.rstrip("/")
    if provider.adds_v1 and not path.endswith("/v1"):
        path += "/v1"
    own = {_header_name(name): _header_value(value, f"the header {name}") for name, value in headers.items()}
    credentials = _credentials(provider, api_key)
    named = [*credentials.items(), *own.items(), *parse_qsl(url.query), ("pass", unquote(url.password or ""))]
    secrets = frozenset(
        value.split()[-1] for name, value in named if value.strip() and _SECRET_NAME.search(name)
    )
    lacks_key = provider.needs_key and not secrets and url.hostname == urlsplit(provider.base_url).hostname
    return Endpoint(
        address=f"{url.scheme}://{url.netloc.rpartition('@')[2]}",
        host=url.hostname or "",
        url=url._replace(path=f"{path}/{provider.wire.path}", fragment="").geturl(),
        headers={**_HEADERS, **provider.wire.headers, **credentials, **own},
        secrets=secrets,
        missing_key=provider.key_variable if lacks_key else None,
    )


def _parse(provider: Provider, text: object, source: str) -> SplitResult:
    problem = ConfigError(f"{source} must be an http or https address, such as {provider.base_url}")
    if not isinstance(text, str) or not (text := text.strip()).isprintable() or " " in text:
        raise problem
    try:
        if provider.port and "://" not in text:
            bare = urlsplit(f"http://{'127.0.0.1' * text.startswith(':')}{text}")
            text = bare._replace(netloc=bare.netloc + f":{provider.port}" * (bare.port is None)).geturl()
        url = urlsplit(text)
        if url.scheme in ("http", "https") and (url.hostname or "").encode("idna") and url.port != 0:
            return url
    except ValueError:
        pass
    raise problem


def _credentials(provider: Provider, api_key: str | None) -> dict[str, str]:
    if api_key is not None:
        key = _header_value(api_key, "the API key")
    elif not (key := _header_value(read_env(provider.key_variable), provider.key_variable)):
        token = _header_value(read_env(provider.token_variable), provider.token_variable or "")
        return {"authorization": f"Bearer {token}"} if token else {}
    if not key:
        return {}
    return {provider.key_header: key} if provider.key_header else {"authorization": f"Bearer {key}"}


def _header_name(name: object) -> str:
    if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
        raise ConfigError("a header's name may contain only letters, digits and punctuation such as - and _")
    if name.lower() in _FRAMING:
        raise ConfigError(f"the header {name} cannot be set")
    return name.lower()


def _header_value(value: object, source: str) -> str:
    if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value.strip()):
        raise ConfigError(f"{source} must be one line of printable ASCII")
    return value.strip()
