"""Histograms on the server, of batches that are gone once they are counted."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from .inputs import Stored, text_of
from .transport import Transport

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Scales(NamedTuple):
    """One for the tensor, or one for each channel."""

    scales: NDArray[np.float32]
    zero_points: NDArray[np.int32]


class Calibration(Stored):
    """Goes in the options `calibration` and `importance`. It lasts until it is deleted, or for
    its `ttl` after the latest batch."""

    def __init__(self, transport: Transport, id: str) -> None:
        self._transport, self._path = transport, f"/calibrations/{quote(id, safe='')}"
        self.id = id
        self.flush: Callable[[], None] = lambda: None  # sends what hooks have gathered so far

    @property
    def reference(self) -> str:
        self.flush()
        return self.id

    def __repr__(self) -> str:
        return f"<quantd.Calibration {self.id}>"

    def add(self, batch: Any) -> None:
        """Takes what `Client.quantize` does. It counts once, however often it has to be sent."""
        self._transport.post(self._path, batch, {})

    def scales(self, **options: Any) -> dict[str, Scales]:
        """By name, for a `scheme`, `symmetric`, `method`, `percentile` and `sigma`."""
        import numpy as np

        self.flush()
        query = {name: text_of(value) for name, value in options.items() if value is not None}
        return {
            t["name"]: Scales(np.array(t["scales"], "f4"), np.array(t["zero_points"], "i4"))
            for t in self._transport.get(self._path, **query)["tensors"]
            if "scales" in t  # sums of products have none
        }

    def delete(self) -> None:
        self._transport.delete(self._path)
