"""A job that the server has accepted."""

from __future__ import annotations

from .errors import Json
from .inputs import Framework
from .polling import PolledJob
from .results import Result
from .transport import Connected


class Job(PolledJob):
    """It goes on if this process ends, and `Client.job(id)` finds it again."""

    def __init__(self, client: Connected, json: Json, framework: Framework = "numpy") -> None:
        super().__init__(client.transport, json)
        self._framework = framework

    def __repr__(self) -> str:
        return f"<quantd.Job {self.id}: {self.json['status']}>"

    def wait(self, timeout: float | None = None) -> Result:
        """Raises the job's error, or TimeoutError, after which the job goes on."""
        return Result(self._transport, self.outcome(timeout), self._framework)
