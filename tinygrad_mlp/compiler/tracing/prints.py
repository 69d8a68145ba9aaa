"""What a function prints while it is traced. No value is in it, so each call prints the same."""

import sys
import threading
from typing import Any


class Prints:
    """In a `with` block, keeps what this thread writes to standard output."""

    def __init__(self) -> None:
        self.text = ""
        self._thread: int | None = threading.get_ident()
        self._stream = sys.stdout

    def __enter__(self) -> None:
        sys.stdout = self

    def __exit__(self, *error: object) -> None:
        self._thread = None
        if sys.stdout is self:
            sys.stdout = self._stream

    def write(self, text: str) -> int:
        if threading.get_ident() != self._thread:
            return self._stream.write(text)
        self.text += text
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
