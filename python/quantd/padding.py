"""What enters a torch model's layers, without the tokens that an attention mask leaves out."""

import inspect
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple


class Padding(NamedTuple):
    """The masks of one call of a model. Each is [batch, tokens], or None for no padding."""

    own: Any
    encoder_states: Any = None  # what a decoder attends to, which has a mask of its own
    encoder: Any = None


def unpadded(x: Any, mask: Any) -> Any:
    """As [tokens, features]. With a cache of keys, the inputs are the last tokens of the mask."""
    rows = x.reshape(-1, x.shape[-1])
    if mask is not None and x.ndim == 3 and len(x) == len(mask) and x.shape[1] <= mask.shape[1]:
        mask = mask[:, mask.shape[1] - x.shape[1] :]
    elif mask is None or x.ndim != 2 or len(x) != mask.numel():
        return rows
    return rows[mask.reshape(-1).to(x.device) != 0]


class Watcher:
    """Hands `take` the name of each layer that is called, and its input as [tokens, features]."""

    def __init__(self, take: Callable[[str, Any], None]) -> None:
        self._take = take
        self._thread = threading.local()  # DataParallel runs a thread for each device

    def hook(self, model: Any, layers: dict[str, Any], hooks: ExitStack) -> None:
        """The hooks last until `hooks` is closed."""
        hold = hooks.enter_context
        for module in model.modules():
            # The parts of a model of transformers, such as its encoder, take masks of their own. So
            # does sentence-transformers' module around one, which calls it past its hooks.
            if module is model or any(
                hasattr(module, a) for a in ("main_input_name", "auto_model")
            ):
                hold(module.register_forward_pre_hook(self._enter_call, with_kwargs=True))
                hold(module.register_forward_hook(self._leave_call, always_call=True))
        for name, layer in layers.items():
            hold(layer.register_forward_pre_hook(partial(self._see, name), with_kwargs=True))

    @property
    def _calls(self) -> list[Padding]:
        calls: list[Padding] = vars(self._thread).setdefault("calls", [Padding(None)])
        return calls

    def _enter_call(self, module: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        names = inspect.signature(module.forward).parameters
        given = dict(zip(names, args, strict=False)) | keywords
        if args and isinstance(args[0], Mapping):
            given |= args[0]

        def mask(name: str) -> Any:
            """A mask that was already expanded stands for that of the call around this one."""
            found = given.get(name)
            return found if found is None or getattr(found, "ndim", 0) == 2 else self._calls[-1].own

        own = "decoder_attention_mask" if "decoder_attention_mask" in names else "attention_mask"
        states = given.get("encoder_hidden_states")
        self._calls.append(Padding(mask(own), states, mask("encoder_attention_mask")))

    def _leave_call(self, *call: object) -> None:
        self._calls.pop()

    def _see(self, name: str, module: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        import torch

        given, padding = (args or tuple(keywords.values()))[0], self._calls[-1]
        mask = padding.encoder if given is padding.encoder_states else padding.own
        with torch.no_grad():
            x = torch.cat(given.unbind()) if given.is_nested else unpadded(given, mask)
            if len(x):  # an expert may get no tokens
                self._take(name, x.detach())
