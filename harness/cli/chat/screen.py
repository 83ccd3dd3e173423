"""The chat's terminal: a line editor that stays at the bottom while output scrolls above it."""

import asyncio
import math
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output.vt100 import Vt100_Output

from harness.cli.chat.view import View
from harness.errors import ConfigError
from harness.util.home import home

FRAME_SECONDS = 0.08
"""The interval between redraws."""
ANSWERS = {"y": "approve", "yes": "approve", "n": "deny", "no": "deny", "a": "always", "always": "always"}
KEY_SECONDS = 0.6
"""A key answers an approval if no other follows this soon. Otherwise "add a test" would mean "always"."""


class Screen:
    """Draws a `View`. `run` blocks, and calls `on_line` with each line. Any thread may call `close`."""

    def __init__(self, view: View, on_line: Callable[[str], None], completer: Completer) -> None:
        self._view, self._on_line = view, on_line
        self._closing = threading.Event()
        self._live = ""
        self._asked: str | None = None
        """The call whose question was on the screen when the line was begun."""
        self._empty = True
        self._pressed_at = math.inf
        """When the line's only key was pressed. A letter that is recalled, or left by deleting, is no key."""
        self._away: asyncio.Future[None] | None = None
        """While this is pending, the shell or an editor has the terminal."""
        self._editor = PromptSession[str](
            lambda: ANSI(f"{self._live}> "),
            history=_history(),
            key_bindings=self._keys(),
            prompt_continuation="  ",
            erase_when_done=True,
            completer=completer,
            complete_while_typing=False,
            complete_in_thread=True,
            tempfile_suffix=".md",
        )
        self._editor.default_buffer.on_text_changed += self._changed
        # By default Enter exits the editor, and keys pressed before it restarts would be missed.
        self._editor.default_buffer.accept_handler = self._accept
        if isinstance(output := self._editor.output, Vt100_Output):
            output.enable_cpr = False  # Nothing here needs the cursor's row.

    def run(self) -> None:
        def begin() -> None:
            self._editor.app.create_background_task(self._paint())

        with suppress(EOFError, OSError):  # The terminal is gone.
            self._editor.prompt(pre_run=begin, handle_sigint=False, set_exception_handler=False)

    def close(self) -> None:
        self._closing.set()

    async def _paint(self) -> None:
        app = self._editor.app
        try:
            while True:
                last = self._closing.is_set()
                if last or not self._away or self._away.done():
                    self._answer_by_key()
                    self._frame()
                if last:
                    return app.exit(result="")
                await asyncio.sleep(FRAME_SECONDS)
        except Exception as error:
            app.exit(exception=error)

    def _frame(self) -> None:
        app = self._editor.app
        height, width = app.output.get_size()
        if final := self._view.take(width):
            # Not `run_in_terminal`, which leaves raw mode: a Ctrl-C at that moment would be a signal.
            app.renderer.erase()
            app.output.write_raw(final)
            app.output.enable_bracketed_paste()
            app.output.flush()
        live = self._view.live(width - 1, height)
        if final or live != self._live:
            self._live = live
            app.invalidate()

    def _changed(self, buffer: Buffer) -> None:
        if self._empty:
            self._asked = self._view.asked
        self._empty, self._pressed_at = not buffer.text, math.inf

    def _answer(self, text: str) -> str | None:
        """Return the command that `text` stands for, if it answers the question on the screen."""
        verb = ANSWERS.get(text.rstrip().lower())
        return f"/{verb} {self._asked}" if verb and self._asked and self._asked == self._view.asked else None

    def _answer_by_key(self) -> None:
        buffer = self._editor.default_buffer
        paused = time.monotonic() - self._pressed_at > KEY_SECONDS
        if paused and (command := self._answer(buffer.text)):
            if command.startswith("/deny"):
                buffer.document = Document(f"{command} ")
            else:
                self._on_line(command)
                self._clear()
            self._editor.app.invalidate()

    def _clear(self) -> None:
        self._editor.default_buffer.reset()
        self._empty = True

    def _accept(self, buffer: Buffer) -> bool:
        if buffer.text.strip():
            self._on_line(self._answer(buffer.text) or buffer.text)
        self._empty = True
        return False

    def _hand_over(self, back: Awaitable[None]) -> None:
        self._away = asyncio.ensure_future(back)

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("y", filter=~is_searching)
        @keys.add("n", filter=~is_searching)
        @keys.add("a", filter=~is_searching)
        def letter(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text(event.data * event.arg)
            if event.current_buffer.text == event.data:
                self._pressed_at = time.monotonic()

        @keys.add("c-c")
        def interrupt(event: KeyPressEvent) -> None:
            if event.current_buffer.text:
                self._clear()
            else:
                self._on_line("/stop")

        @keys.add("c-d")
        def leave(event: KeyPressEvent) -> None:
            if event.current_buffer.text:
                event.current_buffer.delete()
            else:
                self._on_line("/exit")

        @keys.add("escape", "enter")
        def add_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("c-z")
        def suspend(event: KeyPressEvent) -> None:
            self._hand_over(run_in_terminal(_suspend))

        @keys.add("c-g", filter=~is_searching)
        @keys.add("c-x", "c-e")
        def edit(event: KeyPressEvent) -> None:
            self._hand_over(event.current_buffer.open_in_editor())

        return keys


def _suspend() -> None:
    os.kill(0, signal.SIGTSTP)
    time.sleep(0.2)  # Another thread takes the signal, and this one must not return to raw mode first.


def _history() -> FileHistory:
    path = home() / "chat_history"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
    except OSError as error:
        raise ConfigError(f"cannot keep the chat's history in {path}: {error.strerror}") from error
    return FileHistory(path)
