"""Resolves a model's URL and authentication headers."""

import inspect
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeAlias
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import trio
from attrs import evolve, field

from harness.errors import ConfigError
from harness.llm.providers import Provider
from harness.records.classes import frozen

KeyFunction: TypeAlias = Callable[[], str | Awaitable[str]]

_VARIABLES = re.compile(r"\{([A-Z_|]+)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")
_SECRET_NAME = re.compile("auth|key|token|secret|cookie|pass|sig|credential", re.IGNORECASE)
_FRAMING = ("content-length", "transfer-encoding")
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "trio-harness"}


@frozen(repr=False)
class Access:
    """The arguments of `harness.model` that say where to send requests, and as whom."""

    api_key: str | KeyFunction | None
    base_url: str | None
    headers: Mapping[str, str] = field(hash=False)


@frozen
class Endpoint:
    """Where to send requests. `secrets` are the values to redact from error messages."""

    address: str
    """The scheme, host and port, which are safe to show."""
    host: str = field(repr=False)
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False, hash=False)
    secrets: frozenset[str] = field(repr=False)
    missing: str | None = field(repr=False)
    """What the model needs before it can be used, and the environment variable for it."""
    provider: Provider = field(repr=False)
    access: Access = field(repr=False)

    @property
    def key_function(self) -> KeyFunction | None:
        return self.access.api_key if callable(self.access.api_key) else None

    async def authorized(self) -> "Endpoint":
        """Return this endpoint with a key from its key function, if it has one."""
        if not (function := self.key_function):
            return self
        if inspect.iscoroutinefunction(function):
            key: object = function()
        else:
            key = await trio.to_thread.run_sync(function, abandon_on_cancel=True)
        key = _header_value(await key if inspect.isawaitable(key) else key, "the key function's result")
        headers = _key_headers(key, () if self.provider.renews_tokens else self.provider.key_headers)
        return evolve(
            self, headers=headers | {**self.headers}, secrets=self.secrets | _secrets(headers.items())
        )

    @property
    def is_local(self) -> bool:
        return self.host in ("localhost", "::1", "::") or bool(re.fullmatch(r"(127|0)(\.\d+){3}", self.host))


def read_env(name: str | None) -> str:
    return os.environ.get(name, "").strip() if name else ""


def resolve_endpoint(provider: Provider, access: Access) -> Endpoint:
    """Build an endpoint. Arguments override environment variables.

    Raises:
        ConfigError: A value is invalid. The message never quotes the value, which may be secret.
    """
    default, unset = _default_url(provider)
    configured = read_env(provider.url_variable) or default
    if access.base_url is not None:
        url = _parse(provider, access.base_url, "the base URL")
    else:
        url = _parse(provider, configured or "http://unset.invalid", provider.url_variable)
    own = {_header_name(n): _header_value(value, f"the header {n}") for n, value in access.headers.items()}
    reads_env = not provider.borrows_key or any(_same_server(url, each) for each in (configured, default))
    headers = {
        **(_env_headers(provider) if reads_env else {}),
        **_credentials(provider, access.api_key, reads_env=reads_env),
        **own,
    }
    secrets = _secrets([*headers.items(), *parse_qsl(url.query), ("pass", unquote(url.password or ""))])
    missing = None
    if access.base_url is None and not configured:
        missing = f"an address: set {unset}"
    elif provider.needs_key and not (secrets or callable(access.api_key)) and _same_server(url, default):
        missing = f"a key: set {provider.key_variable}"
    path = _with_suffix(url.path.rstrip("/"), provider.suffix)
    return Endpoint(
        address=f"{url.scheme}://{url.netloc.rpartition('@')[2]}",
        host=url.hostname or "",
        url=url._replace(path=f"{path}/{provider.wire.path}", fragment="").geturl(),
        headers={**_HEADERS, **provider.wire.headers, **headers},
        secrets=secrets,
        missing=missing,
        provider=provider,
        access=access,
    )


def _default_url(provider: Provider) -> tuple[str, str | None]:
    """Return the default address, or else the environment variable that it lacks."""
    if not (slot := _VARIABLES.search(provider.base_url)):
        return provider.base_url, None
    names = slot[1].split("|")
    value = next(filter(None, map(read_env, names)), None)
    return (provider.base_url.replace(slot[0], value), None) if value else ("", names[0])


def _same_server(url: SplitResult, other: str) -> bool:
    def server(each: SplitResult) -> object:
        return each.scheme, each.hostname, each.port or (443 if each.scheme == "https" else 80)

    try:
        return server(url) == server(urlsplit(other))
    except ValueError:
        return False


def _with_suffix(path: str, suffix: str) -> str:
    if suffix.count("/") > 1:  # A cloud serves several protocols, and the address may be that of another.
        path = re.sub("/(openai|anthropic)(/v1)?$", "", path)
    return path if path.endswith("/v1") else path + suffix


def _secrets(named: Iterable[tuple[str, str]]) -> frozenset[str]:
    return frozenset(
        value.split()[-1] for name, value in named if value.strip() and _SECRET_NAME.search(name)
    )


def _parse(provider: Provider, text: object, source: str) -> SplitResult:
    example = "" if "{" in provider.base_url else f", such as {provider.base_url}"
    problem = ConfigError(f"{source} must be an http or https address{example}")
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


def _credentials(provider: Provider, api_key: str | KeyFunction | None, *, reads_env: bool) -> dict[str, str]:
    if callable(api_key) or (api_key is None and not reads_env):
        return {}
    if api_key is not None:
        return _key_headers(_header_value(api_key, "the API key"), provider.key_headers)
    if key := _header_value(read_env(provider.key_variable), provider.key_variable):
        return _key_headers(key, provider.key_headers)
    return _key_headers(_header_value(read_env(provider.token_variable), provider.token_variable or ""), ())


def _key_headers(key: str, names: tuple[str, ...]) -> dict[str, str]:
    if not key:
        return {}
    return dict.fromkeys(names, key) or {"authorization": f"Bearer {key}"}


def _env_headers(provider: Provider) -> dict[str, str]:
    headers = {name: _header_value(read_env(each), each) for name, each in provider.header_variables.items()}
    for line in read_env(provider.headers_variable).splitlines():
        name, colon, value = line.partition(":")
        if colon:
            headers[_header_name(name.strip())] = _header_value(
                value, f"{provider.headers_variable}'s {name}"
            )
    return {name: value for name, value in headers.items() if value}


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
