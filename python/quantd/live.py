"""A transformers or PEFT model in memory, as the folders that its own library would save."""

import copy
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .folders import ADAPTER_CONFIG, CARD, CONFIG


def unwrapped(model: Any) -> Any:
    """Without torch.compile, DataParallel and DistributedDataParallel."""
    torch = sys.modules.get("torch")
    if not torch or not isinstance(model, torch.nn.Module):
        return model
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if "_orig_mod" in model._modules else model


def is_live(value: Any) -> bool:
    model = unwrapped(value)
    return hasattr(model, "save_pretrained") and hasattr(model, "named_modules")


def has_adapter(model: Any) -> bool:
    return any(map(is_adapted, model.modules()))


def is_adapted(module: Any) -> bool:
    return "base_layer" in module._modules


def core_of(model: Any) -> Any:
    """The transformers model inside."""
    model = unwrapped(model)
    return unwrapped(model.get_base_model()) if hasattr(model, "get_base_model") else model


def origin_of(model: Any) -> str:
    """The folder or the Hub's name that it was loaded from, if any."""
    return str(getattr(core_of(model), "name_or_path", ""))


def shell(module: Any, *, adapted: bool) -> Any:
    """New modules around the same tensors, which saving is free to change. Unless `adapted`, they
    are those from before PEFT wrapped them."""
    module = unwrapped(module)
    if not adapted and is_adapted(module):
        return shell(module.base_layer, adapted=False)
    if not adapted and type(module).__module__.startswith("peft.utils"):  # as for modules_to_save
        return shell(module.original_module, adapted=False)
    made = object.__new__(type(module))
    vars(made).update(
        vars(module),
        _parameters=copy.copy(module._parameters),
        _buffers=copy.copy(module._buffers),
        _modules={
            name: None if child is None else shell(child, adapted=adapted)
            for name, child in module._modules.items()
        },
    )
    return made


def saveable(model: Any, *, adapted: bool) -> Any:
    made = shell(model, adapted=adapted)
    core_of(made).config = copy.deepcopy(core_of(made).config)  # save_pretrained writes to it
    return made


def faults_of(module: Any) -> Iterator[str]:
    weights = list(module.parameters(recurse=False))
    is_split = any(hasattr(w, "full_tensor") or hasattr(w, "ds_id") for w in weights)
    if is_split or "_fsdp_wrapped_module" in module._modules:
        yield "is sharded over processes; save it with trainer.save_model(), and give that folder"
    if is_adapted(module) and module.merged:
        yield "has its adapter merged; call unmerge_adapter(), or give merge_and_unload()'s result"
    if is_adapted(module) and module.disable_adapters:
        yield "has its adapter disabled; enable it, or give the base model"
    if is_adapted(module) and len(module.active_adapters) != 1:
        yield "has several active adapters; choose one with set_adapter()"


def check(model: Any) -> None:
    if fault := next((fault for module in model.modules() for fault in faults_of(module)), None):
        raise ValueError(f"the model {fault}")


def part_repeated_layers(base: Any) -> None:
    """They share their weights, which safetensors cannot say."""
    seen = set()
    for name, module in base.named_modules():
        for key, weight in module._parameters.items():
            if weight is not None and re.search(r"\.\d+\.", name):
                module._parameters[key] = copy.deepcopy(weight) if id(weight) in seen else weight
                seen.add(id(weight))


def save_base(model: Any, folder: Path) -> Path:
    """Its weights as they are in memory, without any adapter's."""
    check(model)
    base = saveable(core_of(model), adapted=False)
    base._hf_peft_config_loaded = False  # or it would save only the adapter
    configs = getattr(core_of(model), "peft_config", {}).values()
    if any(getattr(config, "layer_replication", None) for config in configs):
        part_repeated_layers(base)
    base.save_pretrained(folder)
    if not (folder / CONFIG).exists():
        raise RuntimeError("transformers saves a model only on rank 0; call quantd from there")
    return folder


def save_adapter(model: Any, folder: Path, *, with_base: bool) -> Path:
    """The active one. `with_base` says that it goes with what `save_base` wrote, which already has
    PiSSA's residual, any repeated layers and any grown embeddings."""
    check(model)
    if not has_adapter(model):
        raise ValueError("the model that is given as `adapter` has no LoRA")
    [active] = next(filter(is_adapted, model.modules())).active_adapters
    made = saveable(model, adapted=True)
    if made is core_of(made):  # transformers loaded the adapter itself
        made.save_pretrained(folder)
    else:
        embeddings = False if with_base else "auto"
        made.save_pretrained(folder, selected_adapters=[active], save_embedding_layers=embeddings)
    [path] = folder.rglob(ADAPTER_CONFIG)  # PEFT has a subfolder for any but the default adapter
    (folder / CARD).unlink(missing_ok=True)  # a blank form
    if with_base:
        plain = {"init_lora_weights": True, "layer_replication": None}
        path.write_text(json.dumps(json.loads(path.read_bytes()) | plain))
    return path.parent
