"""quantd's own chat templates for tekken.json, as the GGUF files that it writes hold them."""

import tempfile
from pathlib import Path

from support.small_llama import convert, read, tekken


def tekken_template(server, version="v7"):
    files = tekken({"version": version})
    reply = convert(server, {"eos_token_id": 2}, files=files, response="blob")
    with tempfile.TemporaryDirectory() as folder:
        return read(Path(folder), reply)[0]["tokenizer.chat_template"]
