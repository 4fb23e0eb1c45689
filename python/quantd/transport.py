"""Requests that are tried again, and downloads that go on where they broke off."""

import random
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, BinaryIO, Protocol, TypeVar

import httpx

from .errors import Json, QuantdError, error_of
from .inputs import form_of
from .progress import Report, bar

T = TypeVar("T")
CONNECT_SECONDS = 10
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30
REFUSALS = {429, 503}  # nothing was done
GATEWAY_FAULTS = {502, 504}  # unless they are quantd's own, which are about a reference
jitter = random.SystemRandom()  # leaves the seeded sequence of a training run alone


def is_problem(response: httpx.Response) -> bool:
    return bool(response.headers.get("Content-Type") == "application/problem+json")


def unexpected(response: httpx.Response) -> QuantdError:
    said = f"{response.status_code} {response.text[:200]!r}"
    detail = f"{response.url.netloc.decode()} answered {said}, which is no reply of quantd's"
    return QuantdError("bad_reply", detail, response.status_code)


def retry_after(response: httpx.Response) -> float:
    value = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        return (
            int(value)
            if value.isdigit()
            else parsedate_to_datetime(value).timestamp() - time.time()
        )
    return 0


class Connected(Protocol):
    """A Client, as the classes that it makes see it."""

    @property
    def transport(self) -> "Transport": ...


class Transport:
    def __init__(self, url: str, key: str, retries: int, timeout: float, progress: bool) -> None:
        self.retries, self.timeout, self.progress = retries, timeout, progress
        self.http = httpx.Client(
            base_url=url if "://" in url else f"http://{url}",
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
        )

    @property
    def transport(self) -> "Transport":
        """So that it can stand for its client."""
        return self

    def _persist(self, attempt: Callable[[], T], gained: Callable[[], int] = int) -> T:
        """The count of failures starts anew whenever `gained` reaches a new height."""
        failures = best = 0
        while True:
            cause: httpx.HTTPError
            try:
                return attempt()
            except httpx.TransportError as fault:
                where = self.http.base_url.netloc.decode()
                error = QuantdError(
                    "connection_failed", f"{where}: {fault or type(fault).__name__}"
                )
                cause, asked, again = fault, 0.0, True
            except httpx.HTTPStatusError as fault:
                reply = fault.response
                error = error_of(reply.json()) if is_problem(reply) else unexpected(reply)
                passing = reply.status_code in GATEWAY_FAULTS and not is_problem(reply)
                cause, asked, again = fault, retry_after(reply), passing or error.status in REFUSALS
            if gained() > best:
                failures, best = 0, gained()
            if not again or failures >= self.retries or asked > self.timeout:
                raise error from (None if error.status else cause)
            pause = min(FIRST_PAUSE * 2**failures, LONGEST_PAUSE)
            time.sleep(max(asked, pause * jitter.uniform(0.5, 1)))
            failures += 1

    def _json(self, method: str, path: str, **request: Any) -> Json:
        response = self.http.request(method, path, **request).raise_for_status()
        if response.status_code == 204:
            return {}
        if response.headers.get("Content-Type") != "application/json":
            raise unexpected(response)
        return dict(response.json())

    def get(self, path: str, **query: str) -> Json:
        return self._persist(lambda: self._json("GET", path, params=query))

    def delete(self, path: str) -> None:
        """What is gone already is no error: the reply to an earlier attempt may have been lost."""
        try:
            self._persist(lambda: self._json("DELETE", path))
        except QuantdError as error:
            if error.code != "not_found":
                raise

    def post(self, path: str, value: Any, options: Mapping[str, Any]) -> Json:
        """It has an Idempotency-Key, and so may reach the server twice."""
        with form_of(value, options) as (query, fields), bar("upload", self.progress) as report:
            form = httpx.Request("POST", self.http.base_url, files=fields)
            headers = {k: v for k, v in form.headers.items() if k.startswith("content-")}
            headers |= {"Idempotency-Key": str(uuid.uuid4())}
            return self._persist(
                lambda: self._json(
                    "POST", path, params=query, headers=headers, content=counted(form, report)
                )
            )

    def download(self, stored: Json, out: BinaryIO) -> None:
        """`stored` has a `url` and its `bytes`. `out` is empty."""
        size, etag = stored["bytes"], ""

        def attempt() -> None:
            nonlocal etag
            headers = {"Accept-Encoding": "identity"}
            if etag and 0 < out.tell() < size:
                headers |= {"Range": f"bytes={out.tell()}-", "If-Range": etag}
            with self.http.stream("GET", stored["url"], headers=headers) as response:
                if not response.is_success:
                    response.read()
                if response.raise_for_status().status_code != 206:
                    etag = response.headers.get("ETag", "")
                    out.truncate(out.seek(0))
                for piece in response.iter_raw():
                    out.write(piece)
                    report(out.tell(), size)
            if out.tell() != size:
                raise httpx.ReadError(f"{out.tell()} bytes came of {size}")

        with bar("download", self.progress) as report:
            self._persist(attempt, gained=out.tell)


def counted(form: httpx.Request, report: Report) -> Iterator[bytes]:
    assert isinstance(form.stream, httpx.SyncByteStream)
    done, total = 0, int(form.headers["Content-Length"])
    for piece in form.stream:
        if (done := done + len(piece)) > total:
            break
        yield piece
        report(done, total)
    if done != total:
        raise OSError("a file changed its size while it was being sent")
