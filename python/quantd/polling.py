"""Following a job on the server until it ends."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .errors import Json, QuantdError, error_of, warn
from .progress import job_bar
from .transport import Transport

UNFINISHED = "queued", "running"
# How long the server holds each question: a bar's frame, or less than proxies allow for silence.
FRAME_SECONDS, HOLD_SECONDS = 0.2, 20


def start_job(transport: Transport, path: str, x: Any, options: dict[str, Any]) -> Json:
    return transport.post(path, x, options | {"async": True})


class PolledJob:
    """A job as JSON. It knows nothing of results, so that a result can run one to decode itself."""

    def __init__(self, transport: Transport, json: Json) -> None:
        self._transport = transport
        self.id: str = json["id"]
        self.json = json  # as last heard

    def _ask(self, seconds: float) -> None:
        self.json = self._transport.get(f"/jobs/{self.id}", wait=f"{seconds:.3f}")

    def status(self) -> str:
        """`queued`, `running`, `succeeded`, `failed` or `cancelled`."""
        if self.json["status"] in UNFINISHED:
            self._ask(0)
        return str(self.json["status"])

    def done(self) -> bool:
        return self.status() not in UNFINISHED

    def cancel(self) -> None:
        """If it has ended meanwhile, it is removed with its result."""
        if not self.done():
            self._transport.delete(f"/jobs/{self.id}")

    def outcome(self, timeout: float | None = None) -> Json:
        """The job's JSON once it has succeeded. Raises its error, or TimeoutError."""
        transport = self._transport
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        hold = min(FRAME_SECONDS if transport.progress else HOLD_SECONDS, transport.timeout / 2)
        with job_bar(self.json["operation"], transport.progress) as report:
            while self.json["status"] in UNFINISHED:
                self._ask(max(0, min(hold, deadline - time.monotonic())))
                report(self.json["progress"])
                if self.json["status"] in UNFINISHED and time.monotonic() >= deadline:
                    raise TimeoutError(f"job {self.id} is still {self.json['status']}")
        if self.json["status"] == "cancelled":
            raise QuantdError("cancelled", f"job {self.id} was cancelled", 409)
        if self.json["status"] == "failed":
            raise error_of(self.json["error"])
        warn(self.json)
        return self.json


@contextmanager
def cancelled_by_interrupt(job: PolledJob) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        with suppress(QuantdError):
            job.cancel()
        raise
