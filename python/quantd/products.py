"""XᵀX of the inputs X of a torch model's layers, summed where the model is."""

from __future__ import annotations

import inspect
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple


class Padding(NamedTuple):
    """The masks of one call of a model. Each is [batch, tokens], or None for no padding."""

    own: Any
    encoder_states: Any = None  # what a decoder attends to, which has a mask of its own
    encoder: Any = None


def suffix_of(module: Any) -> str | None:
    import torch

    if isinstance(module, torch.nn.Linear):
        return ".in_products"
    # The Conv1D of transformers is a linear layer whose weight is [inputs, outputs].
    return ".row_products" if any(c.__name__ == "Conv1D" for c in type(module).__mro__) else None


def unpadded(x: Any, mask: Any) -> Any:
    """As [tokens, features]. With a cache of keys, the inputs are the last tokens of the mask."""
    rows = x.reshape(-1, x.shape[-1])
    if mask is not None and x.ndim == 3 and len(x) == len(mask) and x.shape[1] <= mask.shape[1]:
        mask = mask[:, mask.shape[1] - x.shape[1] :]
    elif mask is None or x.ndim != 2 or len(x) != mask.numel():
        return rows
    return rows[mask.reshape(-1).to(x.device) != 0]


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
        # DataParallel runs a thread for each device.
        self._lock, self._thread = threading.Lock(), threading.local()

    def __enter__(self) -> Products:
        hold = self._hooks.enter_context
        for module in self._model.modules():
            # The parts of a model of transformers, such as its encoder, take masks of their own.
            if module is self._model or hasattr(module, "main_input_name"):
                hold(module.register_forward_pre_hook(self._enter_call, with_kwargs=True))
                hold(module.register_forward_hook(self._leave_call, always_call=True))
        for name, layer in self._layers.items():
            hold(layer.register_forward_pre_hook(partial(self._take, name), with_kwargs=True))
        return self

    def __exit__(self, *raised: object) -> None:
        self._hooks.close()

    @property
    def _calls(self) -> list[Padding]:
        calls: list[Padding] = vars(self._thread).setdefault("calls", [Padding(None)])
        return calls

    def _enter_call(self, module: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        names = inspect.signature(module.forward).parameters
        given = dict(zip(names, args, strict=False)) | keywords

        def mask(name: str) -> Any:
            """A mask that was already expanded stands for that of the call around this one."""
            found = given.get(name)
            return found if found is None or getattr(found, "ndim", 0) == 2 else self._calls[-1].own

        own = "decoder_attention_mask" if "decoder_attention_mask" in names else "attention_mask"
        states = given.get("encoder_hidden_states")
        self._calls.append(Padding(mask(own), states, mask("encoder_attention_mask")))

    def _leave_call(self, *call: object) -> None:
        self._calls.pop()

    def _take(
        self, name: str, module: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        import torch

        given, padding = (args or tuple(keywords.values()))[0], self._calls[-1]
        mask = padding.encoder if given is padding.encoder_states else padding.own
        with torch.no_grad(), torch.autocast(given.device.type, enabled=False):
            x = (torch.cat(given.unbind()) if given.is_nested else unpadded(given, mask)).float()
            if not len(x):  # an expert may get no tokens
                return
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
