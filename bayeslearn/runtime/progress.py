"""One text progress bar, the same in terminals and notebooks."""

import sys
import threading

from tqdm import tqdm

from bayeslearn.runtime.forks import hold_across_forks


class Progress(tqdm):
    """Counts draws over all chains. The total grows while warm-up decides to go on."""

    monitor_interval = 0  # tqdm's monitor thread would outlive the fit
    # tqdm's own lock comes from multiprocessing, whose start method could then no longer be set.
    _lock = hold_across_forks(threading.RLock())

    def __init__(self, shown: bool | None, total: int = 0) -> None:
        watched = "ipykernel" in sys.modules or sys.stderr.isatty()
        super().__init__(
            total=total,
            disable=not (watched if shown is None else shown),
            delay=0 if shown else 0.5,  # unless asked for, a quick fit shows nothing
            unit=" draws",
            miniters=1,
        )

    def begin(self, stage: str, extra: int = 0) -> None:
        self.total += extra
        self.set_description(stage, refresh=False)

    def advance(self, draws: int) -> None:
        with self.get_lock():
            self.update(draws)
