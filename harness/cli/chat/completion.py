"""Tab completion of commands and paths."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document


class ChatCompleter(Completer):
    """Completes a command at the start of the line, and otherwise a path in the workspace."""

    def __init__(self, commands: Iterable[str], workspace: Path) -> None:
        self._commands = [f"/{name}" for name in commands]
        self._paths = PathCompleter(get_paths=lambda: [str(workspace)], expanduser=True)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if typed and (commands := [name for name in self._commands if name.startswith(typed)]):
            yield from (Completion(name, -len(typed)) for name in commands)
            return
        word = re.split(r"(?<!\\)\s", typed)[-1].lstrip("@!").replace("\\ ", " ")
        for path in self._paths.get_completions(Document(word), complete_event):
            slash = "/" * path.display_text.endswith("/")
            yield Completion(path.text.replace(" ", "\\ ") + slash, display=path.display)
