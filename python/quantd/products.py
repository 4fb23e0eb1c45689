"""XᵀX of the inputs X of a torch model's layers, summed where the model is."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .padding import Watcher


def suffix_of(module: Any) -> str | None:
    import torch

    if isinstance(module, torch.nn.Linear):
        return ".in_products"
    # The Conv1D of transformers is a linear layer whose weight is [inputs, outputs].
    return ".row_products" if any(c.__name__ == "Conv1D" for c in type(module).__mro__) else None


class Products:
    """Inside a `with` block, sums the products of what enters each Linear and Conv1D of `model`.
    Tokens that the call's `attention_mask` leaves out do not count.

    Give it as `importance`, add it to a calibration, or save it for the command line. `rename`
    gives a weight's name in the checkpoint, or None to leave its layer out. The sums take
    4 * inputs² bytes for each layer, on `device`, or else where the layer is.
    """

    def __init__(
        self, model: Any, *, rename: Callable[[str], str | None] = str, device: Any = None
    ) -> None:
        self._model, self._device = model, device
        self._layers = {
            name: module
            for path, module in model.named_modules(remove_duplicate=False)
            if suffix_of(module) and (name := rename(f"{path}.weight".lstrip(".")))
        }
        if not self._layers:
            raise ValueError("the model has no Linear or Conv1D layer")
        self._sums: dict[str, Any] = {}
        self._counts: dict[str, int] = {}
        self._hooks = ExitStack()
        self._lock = threading.Lock()  # DataParallel runs a thread for each device

    def __enter__(self) -> Products:
        Watcher(self._take).hook(self._model, self._layers, self._hooks)
        return self

    def __exit__(self, *raised: object) -> None:
        self._hooks.close()

    def _take(self, name: str, x: Any) -> None:
        import torch

        with torch.autocast(x.device.type, enabled=False):
            x = x.float()
            product = (x.T @ x).to(self._device)
        with self._lock:
            earlier = self._sums.get(name)
            self._sums[name] = product if earlier is None else earlier + product.to(earlier)
            self._counts[name] = self._counts.get(name, 0) + len(x)

    def state_dict(self) -> dict[str, Any]:
        """The tensors that the server takes."""
        import numpy as np

        if not self._sums:
            raise ValueError("no layer has had any input; call the model inside the `with` block")
        sums = {f"{name}{suffix_of(self._layers[name])}": x for name, x in self._sums.items()}
        return sums | {f"{name}.counts": np.array([n], "i8") for name, n in self._counts.items()}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes a safetensors file for `quantd quantize --importance`, whole or not at all."""
        return save_tensors(self.state_dict(), path)


def save_tensors(tensors: dict[str, Any], path: str | os.PathLike[str]) -> Path:
    from .arrays import Encoded

    target, encoded = Path(path).expanduser(), Encoded(tensors)
    with tempfile.TemporaryDirectory(prefix=".quantd-", dir=target.parent) as scratch:
        with Path(scratch, "products").open("xb") as out:
            shutil.copyfileobj(encoded, out)
        Path(scratch, "products").replace(target)
    return target
