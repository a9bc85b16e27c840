"""How a long computation tells its caller where it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# What is being done, and the share of it that is finished.
Progress = Callable[[str, float], None]


def _silent(stage: str, share: float) -> None:
    """For callers that do not ask."""


_LISTENER: ContextVar[Progress] = ContextVar("progress", default=_silent)


@contextmanager
def listening(progress: Progress) -> Iterator[None]:
    """Inside, `progress` gets every call of `report_progress`."""
    token = _LISTENER.set(progress)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def report_progress(stage: str, share: float) -> None:
    _LISTENER.get()(stage, share)
