"""Progress on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from moehp.cli.output import note
from moehp.progress import listening

_QUIET_SECONDS = 1.0


@contextmanager
def progress(first_stage: str) -> Iterator[None]:
    """A spinner on a terminal. In a log, a line now and then, and nothing for quick work."""
    console = Console(stderr=True)
    if console.is_terminal:
        with console.status(first_stage, spinner="line") as status:

            def show(stage: str, share: float) -> None:
                status.update(Text(f"{stage} {share:.0%}" if share else stage))

            with listening(show):
                yield
        return
    last = time.monotonic()

    def log(stage: str, share: float) -> None:
        nonlocal last
        if time.monotonic() - last >= _QUIET_SECONDS:
            last = time.monotonic()
            note(f"{stage}: {share:.0%}" if share else f"{stage}...")

    with listening(log):
        yield
