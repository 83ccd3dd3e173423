"""The chat's terminal: a line editor that stays at the bottom while output scrolls above it."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output.vt100 import Vt100_Output

from harness.cli.chat.view import View
from harness.errors import ConfigError
from harness.util.home import home

FRAME_SECONDS = 0.08
"""The interval between redraws."""


class Screen:
    """Draws a `View`. `run` blocks, and calls `on_line` with each line. Any thread may call `close`."""

    def __init__(self, view: View, on_line: Callable[[str], None]) -> None:
        self._view, self._on_line = view, on_line
        self._closing = threading.Event()
        self._live = ""
        self._editor = PromptSession[str](
            lambda: ANSI(f"{self._live}> "),
            history=_history(),
            key_bindings=self._keys(),
            prompt_continuation="  ",
            erase_when_done=True,
        )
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

    def _accept(self, buffer: Buffer) -> bool:
        if buffer.text.strip():
            self._on_line(buffer.text)
        return False

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("c-c")
        def interrupt(event: KeyPressEvent) -> None:
            if event.current_buffer.text and self._view.snapshot().status != "working":
                event.current_buffer.reset()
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

        return keys


def _history() -> FileHistory:
    path = home() / "chat_history"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
    except OSError as error:
        raise ConfigError(f"cannot keep the chat's history in {path}: {error.strerror}") from error
    return FileHistory(path)
