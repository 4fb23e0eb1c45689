"""The server's problems and warnings, as Python's."""

import inspect
import os
import traceback
import warnings
from typing import Any

Json = dict[str, Any]


class QuantdError(Exception):
    """`code` is the server's, or else `connection_failed` (no `status`) or `bad_reply`."""

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        super().__init__(code, detail, status)
        self.code, self.detail, self.status = code, detail, status

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class QuantdWarning(UserWarning):
    """A fallback or a skip. `Result.warnings` has them all."""


def error_of(problem: Json) -> QuantdError:
    return QuantdError(problem["code"], problem["detail"], problem["status"])


def warn(job: Json) -> None:
    """Once for each kind of warning, at the line that called into this package."""
    stack = traceback.walk_stack(inspect.currentframe())
    files = (os.path.dirname(frame.f_code.co_filename) for frame, _ in stack)
    depth = next((i for i, folder in enumerate(files) if folder != os.path.dirname(__file__)), 0)
    for group in job["warning_groups"]:
        where = ""
        if group["tensors"]:
            more = f" and {group['count'] - 1} more" if group["count"] > 1 else ""
            where = f"tensor {group['tensors'][0]!r}{more}: "
        warnings.warn(f"{group['code']}: {where}{group['detail']}", QuantdWarning, depth + 1)
