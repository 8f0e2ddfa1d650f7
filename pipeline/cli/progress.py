"""Progress on the screen: bars on a terminal, and a line now and then in a job's log."""

import logging
import time
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from pipeline.store.record import Progress

LINE_SECONDS = 20.0

log = logging.getLogger(__name__)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def describe(progress: Progress) -> str:
    parts = [f"{progress.done}/{progress.total}"]
    parts += [f"{name} {value:.4g}" for name, value in progress.figures.items()]
    if progress.done == progress.total:
        parts.append("finishing")
    elif progress.done > progress.began:
        rate = (progress.done - progress.began) / max(progress.seconds, 1e-6)
        parts += [f"{rate:.3g}/s", f"{duration((progress.total - progress.done) / rate)} left"]
    return ", ".join(parts)


class Display(logging.Handler):
    """Also the handler of the pipeline's log, so that messages appear above the bars, and as plain text."""

    def __init__(self) -> None:
        super().__init__()
        self.console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.bars = bars.Progress(
            bars.TextColumn("{task.description}"),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[text]}"),
            console=self.console,
            transient=True,
            refresh_per_second=2,
        )
        self.tasks: dict[str, bars.TaskID] = {}
        self.printed: dict[str, tuple[float, int]] = {}
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "once", False):  # A study looks up the same stage many times.
            if record.getMessage() in self.said:
                return
            self.said.add(record.getMessage())
        self.console.print(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    def _line_is_due(self, name: str, progress: Progress) -> bool:
        """A line needs an estimate, and says something new."""
        if not progress.began < progress.done < progress.total:
            return False
        if name not in self.printed:
            return True
        printed_at, printed_done = self.printed[name]
        return progress.done != printed_done and time.monotonic() >= printed_at + LINE_SECONDS

    def update(self, name: str, progress: Progress) -> None:
        if self.console.is_terminal:
            self.bars.start()
            if name not in self.tasks:
                self.tasks[name] = self.bars.add_task(name, text="")
            self.bars.update(self.tasks[name], completed=progress.done, total=progress.total, text=describe(progress))
        elif self._line_is_due(name, progress):
            self.printed[name] = time.monotonic(), progress.done
            log.info("%s: %s", name, describe(progress))

    def remove(self, name: str) -> None:
        if name in self.tasks:
            self.bars.remove_task(self.tasks.pop(name))

    def close(self) -> None:
        if self.bars.live.is_started:
            self.bars.stop()
        super().close()
