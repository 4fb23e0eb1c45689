"""Finding the tokenizer, and so the chat template, of a model that a call names."""

import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from .folders import ADAPTER_CONFIG, folder_of, read_json

HUB_NAME = r"\w[\w.-]*/\w[\w.-]*"
HUB = rf"hf://(?:models/)?({HUB_NAME})(?:@(refs/pr/\d+|[^/]+))?/?(.*)"
VOCABULARIES = "tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json"


class Place(NamedTuple):
    """A folder here or on the Hub, in the terms of `from_pretrained`."""

    name: str
    revision: str | None = None
    subfolder: str = ""

    def file(self, name: str) -> Path | None:
        if os.path.isdir(self.name):
            return path if (path := Path(self.name, name)).is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            where = {"revision": self.revision, "subfolder": self.subfolder}
            return Path(hf_hub_download(self.name, name, **where))
        except errors.LocalEntryNotFoundError:  # the Hub is out of reach, for other files too
            raise
        except errors.EntryNotFoundError:
            return None

    def settings(self, name: str) -> dict[str, Any]:
        read = read_json(path) if (path := self.file(name)) else None
        return read if isinstance(read, dict) else {}

    def template(self) -> Any:
        if path := self.file("chat_template.jinja"):
            return path.read_text("utf-8-sig")
        found = self.settings("tokenizer_config.json").get("chat_template")
        return found if isinstance(found, str) else None


def place_of(model: Any) -> Place | None:
    if isinstance(model, str) and (hub := re.fullmatch(HUB, model)):
        folder = re.sub(r"/?[^/]*\.(safetensors|bin|json)$", "", hub[3]).strip("/")
        return Place(hub[1], hub[2] and unquote(hub[2]), folder)
    if isinstance(model, str | os.PathLike) and (path := folder_of(Path(model).expanduser())):
        return Place(str(path))
    return None


def places_of(model: Any, adapter: Any) -> Iterator[Place]:
    """An adapter's files count before its base's, as on the server."""
    if first := place_of(adapter):
        yield first
    if place := place_of(model):
        yield place
        config = place.settings(ADAPTER_CONFIG)
        if adapter is None and (base := config.get("base_model_name_or_path")):
            yield Place(base, config.get("revision"))


def find_tokenizer(model: Any, adapter: Any) -> Any:
    """None if this process cannot load it without running the model's own code. The server, which
    may reach what we cannot, then applies the template or says why not."""
    if not find_spec("transformers"):
        return None
    template = None
    try:
        for place in places_of(model, adapter):
            if any(map(place.file, VOCABULARIES)):
                return loaded(place, template)
            template = template or place.template()
    except Exception:  # the tokenizers library raises no narrower kind
        return None
    return None


def loaded(place: Place, template: str | None) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        place.name, revision=place.revision, subfolder=place.subfolder, trust_remote_code=False
    )
    tokenizer.chat_template = template or tokenizer.chat_template
    return tokenizer
