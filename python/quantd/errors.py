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


def warn(found: list[Json]) -> None:
    """Once for each code, at the line that called into this package."""
    stack = traceback.walk_stack(inspect.currentframe())
    files = (os.path.dirname(frame.f_code.co_filename) for frame, _ in stack)
    depth = next((i for i, folder in enumerate(files) if folder != os.path.dirname(__file__)), 0)
    for code in dict.fromkeys(warning["code"] for warning in found):
        first, *others = (warning for warning in found if warning["code"] == code)
        where = f"tensor {first['tensor']!r}: " if first["tensor"] else ""
        more = f" (and {len(others)} more)" if others else ""
        warnings.warn(f"{code}: {where}{first['detail']}{more}", QuantdWarning, depth + 1)
