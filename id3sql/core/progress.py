"""Progress on stderr, which a quick fit never shows."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any, Self

_QUIET_SECONDS = 3.0


class Progress:
    """`wanted` is True to show it at once, False never, and None once the work has lasted a while."""

    def __init__(self, wanted: bool | None) -> None:
        self._wanted, self._stage = wanted, "starting"
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._report, daemon=True)
        self._started = time.perf_counter()

    def __enter__(self) -> Self:
        if self._wanted is not False:
            self._thread.start()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def show(self, stage: str) -> None:
        self._stage = stage

    def _report(self) -> None:
        if not self._wanted and self._done.wait(_QUIET_SECONDS):
            return
        if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
            self._log()
            return
        from tqdm import tqdm

        with tqdm(bar_format="id3sql: {desc}", leave=False) as line:
            while True:
                line.set_description_str(f"{self._stage} ({self.seconds:.0f} s)")
                if self._done.wait(0.5):
                    return

    def _log(self) -> None:
        """A log gets a line when the stage has changed, where a terminal gets one line redrawn."""
        shown = ""
        while True:
            if self._stage != shown:
                shown = self._stage
                print(f"id3sql: {shown} ({self.seconds:.0f} s)", file=sys.stderr, flush=True)
            if self._done.wait(2.0):
                return
