"""A bar of bytes on standard error, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, int], None]  # bytes done, and in all
QUIET_SECONDS = 0.2  # what ends sooner gets no bar


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def bar(label: str, shown: bool) -> Iterator[Report]:
    if not shown:
        yield lambda done, total: None
        return
    from tqdm import tqdm

    # With miniters=0, the clock runs on while a job is queued.
    with tqdm(
        desc=label, unit="B", unit_scale=True, leave=False, miniters=0, delay=QUIET_SECONDS
    ) as meter:

        def report(done: int, total: int) -> None:
            meter.total = total
            meter.update(done - meter.n)

        yield report
