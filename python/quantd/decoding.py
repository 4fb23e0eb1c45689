"""From a result back to arrays, by a job on the server."""

from __future__ import annotations

import io
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, get_args

from .errors import QuantdError
from .inputs import LONE, Framework
from .polling import PolledJob, cancelled_by_interrupt, start_job
from .transport import Transport

NOT_IN_NUMPY = {"bf16", "f8_e4m3", "f8_e5m2"}


def dequantize(transport: Transport, x: Any, to: str | None, framework: Framework) -> Any:
    from .arrays import decode

    if framework not in get_args(Framework):
        raise ValueError(f"`framework` is 'numpy' or 'torch', not {framework!r}")
    job = PolledJob(transport, start_job(transport, "/dequantize", x, {"to": to}))
    with cancelled_by_interrupt(job):
        decoded = job.outcome()
    try:
        dtypes = {tensor["original_dtype"] for tensor in decoded["tensors"]}
        if to or framework == "torch" or not dtypes & NOT_IN_NUMPY or find_spec("ml_dtypes"):
            out = io.BytesIO()
            transport.download(decoded["result"], out)
            return lone_or_all(decode(out.getbuffer(), framework))
    finally:
        with suppress(QuantdError):  # it expires in any case
            transport.delete(f"/jobs/{job.id}")
    return dequantize(transport, x, "f32", framework)


def lone_or_all(named: dict[str, Any]) -> Any:
    return named[LONE] if list(named) == [LONE] else named
