"""An LLM agent harness on Trio, with durable tool calls and an append-only log."""

from typing import TYPE_CHECKING

from harness.util.lazy import export_lazily

if TYPE_CHECKING:
    from harness import protocols, tools
    from harness.agent import Agent
    from harness.core.results import Result
    from harness.deletion import delete_old_sessions, delete_session
    from harness.errors import (
        AnswerRejected,
        ConfigError,
        HarnessError,
        InputError,
        LogError,
        ModelError,
        ServiceUnavailable,
        SessionBusy,
        SessionClosed,
        SessionExists,
        SessionNotFound,
        StorageError,
        ToolError,
    )
    from harness.hooks import CallInfo, CallOutput
    from harness.host import Host
    from harness.limited import LimitedModel
    from harness.llm.catalogue import Prices, model
    from harness.logs import fork, list_sessions, read_events
    from harness.logs.events import EventStream
    from harness.logs.listing import SessionPage
    from harness.logs.streaming import TextStream
    from harness.operations.remote import Worker
    from harness.primitives.documents import document
    from harness.primitives.images import image
    from harness.records.events import Event
    from harness.records.listing import SessionEntry
    from harness.records.messages import ChatMessage
    from harness.records.sandbox import Sandbox
    from harness.records.settings import Settings
    from harness.records.usage import Usage
    from harness.session import Session
    from harness.stores.copy import copy_session
    from harness.stores.file import FileStore
    from harness.stores.memory import MemoryStore
    from harness.stores.postgres import PostgresStore
    from harness.tools.context import ToolContext
    from harness.tools.function import tool
    from harness.tools.waiting import Sleep, Wait

export_lazily(
    __name__,
    {
        "agent": "Agent",
        "core.results": "Result",
        "deletion": "delete_old_sessions delete_session",
        "errors": (
            "AnswerRejected ConfigError HarnessError InputError LogError ModelError ServiceUnavailable "
            "SessionBusy SessionClosed SessionExists SessionNotFound StorageError ToolError"
        ),
        "hooks": "CallInfo CallOutput",
        "host": "Host",
        "limited": "LimitedModel",
        "llm.catalogue": "Prices model",
        "logs": "fork list_sessions read_events",
        "logs.events": "EventStream",
        "logs.listing": "SessionPage",
        "logs.streaming": "TextStream",
        "operations.remote": "Worker",
        "primitives.documents": "document",
        "primitives.images": "image",
        "records.events": "Event",
        "records.listing": "SessionEntry",
        "records.messages": "ChatMessage",
        "records.sandbox": "Sandbox",
        "records.settings": "Settings",
        "records.usage": "Usage",
        "session": "Session",
        "stores.copy": "copy_session",
        "stores.file": "FileStore",
        "stores.memory": "MemoryStore",
        "stores.postgres": "PostgresStore",
        "tools.context": "ToolContext",
        "tools.function": "tool",
        "tools.waiting": "Sleep Wait",
    },
)

__all__ = [
    "Agent",
    "AnswerRejected",
    "CallInfo",
    "CallOutput",
    "ChatMessage",
    "ConfigError",
    "Event",
    "EventStream",
    "FileStore",
    "HarnessError",
    "Host",
    "InputError",
    "LimitedModel",
    "LogError",
    "MemoryStore",
    "ModelError",
    "PostgresStore",
    "Prices",
    "Result",
    "Sandbox",
    "ServiceUnavailable",
    "Session",
    "SessionBusy",
    "SessionClosed",
    "SessionEntry",
    "SessionExists",
    "SessionNotFound",
    "SessionPage",
    "Settings",
    "Sleep",
    "StorageError",
    "TextStream",
    "ToolContext",
    "ToolError",
    "Usage",
    "Wait",
    "Worker",
    "copy_session",
    "delete_old_sessions",
    "delete_session",
    "document",
    "fork",
    "image",
    "list_sessions",
    "model",
    "protocols",
    "read_events",
    "tool",
    "tools",
]
