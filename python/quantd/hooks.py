"""The inputs of a torch model's linear layers, gathered into batches of a calibration."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from .calibration import Calibration
from .padding import Watcher

Rename = Callable[[str], str | None]


def linear_layers(model: Any, rename: Rename) -> dict[str, Any]:
    """By their weights' names in the state dict, where a shared layer has several."""
    layers = {
        name: module
        for path, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, torch.nn.Linear) and (name := rename(f"{path}.weight".lstrip(".")))
    }
    if not layers:
        raise ValueError("the model has no torch.nn.Linear layer to calibrate")
    return layers


class Buffer:
    """The server rewrites a histogram for each name in a batch, so few large batches cost least."""

    def __init__(self, calibration: Calibration, most_bytes: int) -> None:
        self._calibration, self._most_bytes, self._bytes = calibration, most_bytes, 0
        self._rows: dict[str, list[Any]] = {}
        self._lock = threading.RLock()  # DataParallel runs a thread for each device

    def take(self, name: str, x: Any) -> None:
        with self._lock:
            if self._bytes + x.nbytes > self._most_bytes:
                self.flush()
            if x.nbytes > self._most_bytes:
                self._calibration.add({name: x})
                return
            # A copy, since later layers may work in place.
            copy = x.to("cpu", copy=True, memory_format=torch.contiguous_format)
            self._rows.setdefault(name, []).append(copy)
            self._bytes += x.nbytes

    def flush(self) -> None:
        with self._lock:
            rows = self.drop()
            if rows:
                self._calibration.add({name: torch.cat(rows.pop(name)) for name in list(rows)})

    def drop(self) -> dict[str, list[Any]]:
        rows, self._rows, self._bytes = self._rows, {}, 0
        return rows


@contextmanager
def hooked(model: Any, layers: dict[str, Any], buffer: Buffer) -> Iterator[None]:
    with ExitStack() as hooks:
        hooks.callback(buffer.drop)  # after an exception, the rest is never sent
        Watcher(buffer.take).hook(model, layers, hooks)
        yield
        buffer.flush()
