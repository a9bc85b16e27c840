"""What the log readers share: a run as its trainer told it, and reading a large file in blocks."""

import math
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path

from moehp.errors import MoehpError
from moehp.files import open_input, unpacked
from moehp.progress import report_progress

MAX_LOG_BYTES = 20_000_000_000
_BLOCK_BYTES = 4_000_000
# The training loss is the mean over this share of the steps, at the end.
_LAST_SHARE, _MOST_KEPT = 0.02, 2000
_NEARLY_ALL = 0.9

Facts = dict[str, str | float]
ERRORS = (
    rb"Traceback \(most recent|CUDA out of memory|CUDA error|ChildFailedError|NCCL error|"
    rb"Segmentation fault|CANCELLED AT|Killed\n"
)


@dataclass
class LoggedRun:
    """One start of a run. `facts` are its model and settings, by the columns of a table."""

    name: str
    facts: Facts = field(default_factory=dict)
    step: int = 0
    losses: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=_MOST_KEPT))
    # The last step and loss of each validation set.
    validation: dict[object, tuple[int, float]] = field(default_factory=dict)
    first_steps: list[int] = field(default_factory=list)
    # The mean batch so far, in sequences, and the folders of its checkpoints.
    mean_sequences: float | None = None
    checkpoints: set[str | None] = field(default_factory=set)
    # The facts that were only estimated.
    estimated: set[str] = field(default_factory=set)
    has_started: bool = True
    # The trainer said that it was done, which it may do after its last line of progress.
    has_ended: bool = False
    has_diverged: bool = False
    has_error: bool = False
    # It went on from a checkpoint that was trained with other settings.
    has_changed: bool = False
    notes: list[str] = field(default_factory=list)

    def add_loss(self, step: int, loss: float) -> None:
        """A run that goes on has got over any earlier error."""
        self.step, self.has_diverged, self.has_error = step, not math.isfinite(loss), False
        self.losses.append((step, loss))
        if len(self.first_steps) < 2:
            self.first_steps.append(step)

    @property
    def is_resumed(self) -> bool:
        """Its first line comes later than one interval of logging."""
        first, second = (*self.first_steps, 0, 0)[:2]
        return second > first > 2 * (second - first)

    def add_validation(self, step: int, loss: float, name: object = None) -> None:
        self.step, self.validation[name] = max(step, self.step), (step, loss)
        self.has_diverged |= not math.isfinite(loss)

    @property
    def state(self) -> str:
        if self.has_diverged:
            return "diverged"
        if self.has_changed:
            return "changed"
        steps = float(self.facts.get("steps", math.inf))
        if self.step >= (_NEARLY_ALL * steps if self.has_ended else steps):
            return "finished"
        return "crashed" if self.has_error else "unfinished" if self.has_started else "not started"

    def final_losses(self) -> dict[str, float]:
        """Only what was measured at the end of a finished run. A diverged one has nan."""
        if self.state != "finished":
            return dict.fromkeys(("train_loss", "val_loss"), math.nan) if self.has_diverged else {}
        start, found = (1 - _LAST_SHARE) * self.step, {}
        if self.losses:
            start = min(start, self.losses[-1][0])
            last = [loss for step, loss in self.losses if step >= start and math.isfinite(loss)]
            found["train_loss"] = sum(last) / len(last)
        ends = [v for step, v in self.validation.values() if step >= (1 - _LAST_SHARE) * self.step]
        if ends:
            found["val_loss"] = sum(ends) / len(ends)
        return found


def blocks(path: Path) -> Generator[bytes, None, None]:
    """Whole lines, a few megabytes at a time, from a plain or a gzipped file."""
    with open_input(path) as file, unpacked(file, path) as stream:
        size, read, rest = max(path.stat().st_size, 1), 0, b""
        while block := stream.read(_BLOCK_BYTES):
            if max(size, read := read + len(block)) > MAX_LOG_BYTES:
                raise MoehpError(f"{path}: above the limit of {MAX_LOG_BYTES / 1e9:g} GB. Trim it.")
            lines, newline, tail = (rest + block).rpartition(b"\n")
            rest = tail[-_BLOCK_BYTES:]
            report_progress(f"Reading {path.name}", file.tell() / size)
            yield lines + newline
        yield rest + b"\n"
