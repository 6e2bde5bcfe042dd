"""Progress on stderr: a bar on a terminal, and a plain line now and then in a log."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar, copy_context
from typing import Any, Self

from mrflearn.runtime import threads
from mrflearn.runtime.errors import holding
from mrflearn.runtime.threads import Item, Result

LOG_SECONDS = 10.0
BAR_SECONDS = 1.0

_shown = ContextVar("shown", default=False)
_innermost: ContextVar["Progress | None"] = ContextVar("innermost", default=None)


def showing(shown: bool) -> AbstractContextManager[None]:
    """Whether the block shows its notes and progress. Outside any such block, nothing is shown."""
    return holding(_shown, shown)


def note(message: str) -> None:
    if _shown.get() and sys.stderr:
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)


def within_step(detail: str) -> None:
    """Say how far the current step has come, from any worker. This is cheap, and shown only if it lasts."""
    if progress := _innermost.get():
        progress.detail = detail


def counting(
    label: str, function: Callable[[Item], Result], items: Sequence[Item], patient: bool = False
) -> list[Result]:
    """`threads.each` on some samples, with its progress."""

    def counted(item: Item) -> Result:
        result = function(item)
        progress.advance()
        return result

    with Progress(label, len(items), "sample", patient=patient) as progress:
        return threads.each(counted, items)


class Progress:
    """Counts steps towards `total`, from any thread. During a long step it shows signs of life by itself."""

    def __init__(self, label: str, total: int, unit: str, done: int = 0, patient: bool = False) -> None:
        """A `patient` one writes to a log only if the work lasts."""
        self.label, self.total, self.unit, self.done = label, total, unit, done
        self._status = self.detail = ""
        self._advanced, self._logged = time.monotonic(), time.monotonic() if patient else -LOG_SECONDS
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._bar: Any = None
        if _shown.get() and sys.stderr and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(desc=label, total=total, unit=unit, initial=done, leave=False)

    def advance(self, status: str = "") -> None:
        with self._lock:
            self.done += 1
            self._status, self._advanced = status, time.monotonic()
            self.detail = ""
            if self._bar is not None:
                self._bar.set_postfix_str(status, refresh=False)
                self._bar.update()
            else:
                self._log(status)

    def __enter__(self) -> Self:
        self._token = _innermost.set(self)
        if _shown.get():
            threading.Thread(target=copy_context().run, args=(self._beat,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        _innermost.reset(self._token)
        with self._lock:
            self._ended.set()
            if self._bar is not None:
                self._bar.close()

    def _beat(self) -> None:
        patience = LOG_SECONDS if self._bar is None else BAR_SECONDS
        while not self._ended.wait(patience / 2):
            with self._lock:
                waited = time.monotonic() - self._advanced
                if waited >= patience and not self._ended.is_set():
                    detail = f": {self.detail}" if self.detail else ""
                    status = f"{self._status} (still working after {waited:.0f} s{detail})".lstrip()
                    self._log(status) if self._bar is None else self._bar.set_postfix_str(status)

    def _log(self, status: str) -> None:
        if time.monotonic() - self._logged >= LOG_SECONDS:
            self._logged = time.monotonic()
            count = f": {self.unit} {self.done}/{self.total}" if self.total > 1 else ""
            note(f"{self.label}{count} {status}".rstrip())
