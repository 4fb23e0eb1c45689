"""A job that the server has accepted."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING

from .errors import Json, QuantdError, error_of, warn
from .inputs import Framework
from .progress import bar
from .results import Result

if TYPE_CHECKING:
    from .client import Client

UNFINISHED = "queued", "running"
# How long the server holds each question: a bar's frame, or less than proxies allow for silence.
FRAME_SECONDS, HOLD_SECONDS = 0.2, 20


class Job:
    """It goes on if this process ends, and `Client.job(id)` finds it again."""

    def __init__(self, client: Client, json: Json, framework: Framework = "numpy") -> None:
        self._client, self._framework = client, framework
        self.id: str = json["id"]
        self.json = json  # as last heard

    def __repr__(self) -> str:
        return f"<quantd.Job {self.id}: {self.json['status']}>"

    def _ask(self, seconds: float) -> None:
        self.json = self._client.transport.get(f"/jobs/{self.id}", wait=f"{seconds:.3f}")

    def status(self) -> str:
        """`queued`, `running`, `succeeded`, `failed` or `cancelled`."""
        if self.json["status"] in UNFINISHED:
            self._ask(0)
        return str(self.json["status"])

    def done(self) -> bool:
        return self.status() not in UNFINISHED

    def wait(self, timeout: float | None = None) -> Result:
        """Raises the job's error, or TimeoutError, after which the job goes on."""
        transport = self._client.transport
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        hold = min(FRAME_SECONDS if transport.progress else HOLD_SECONDS, transport.timeout / 2)
        with bar(self.json["operation"], transport.progress) as report:
            while self.json["status"] in UNFINISHED:
                self._ask(max(0, min(hold, deadline - time.monotonic())))
                report(self.json["progress"]["done_bytes"], self.json["progress"]["total_bytes"])
                if self.json["status"] in UNFINISHED and time.monotonic() >= deadline:
                    raise TimeoutError(f"job {self.id} is still {self.json['status']}")
        if self.json["status"] == "cancelled":
            raise QuantdError("cancelled", f"job {self.id} was cancelled", 409)
        if self.json["status"] == "failed":
            raise error_of(self.json["error"])
        warn(self.json["warnings"])
        return Result(self._client, self.json, self._framework)

    def cancel(self) -> None:
        """If it has ended meanwhile, it is removed with its result."""
        if not self.done():
            self._client.transport.delete(f"/jobs/{self.id}")
