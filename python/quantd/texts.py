"""What a caller gives as `text`, as files that the server reads.

Chats become token ids here if there is a tokenizer, since only transformers has the real template.
The server reads all else, and so is the one to say what is wrong with it.
"""

import json
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from .chats import Chat, columns_of, content_of, is_chat, is_empty, is_null
from .encoding import Encoder
from .ids import KINDS, flat, npy_of, unpadded
from .inputs import Files
from .records import rows_of, rows_of_json, rows_of_parquet, rows_of_saved
from .text_paths import files_at, fits, is_path

JSON = r".*\.(jsonl|ndjson|json)(\.gz)?"
# A job samples from so many times the tokens that it uses and holds out.
SPREAD, DEFAULT_TOKENS, DEFAULT_CONTEXT, MOST_HELD_OUT = 8, 16384, 512, 4096
MANY_CHARACTERS_PER_TOKEN = 16
# The server starts each sequence with the BOS only if a file of the job needs its tokenizer.
ASKS_FOR_BOS = "!bos.txt", b""


class Draft:
    """A file that is written only as far as it is needed, of token ids or of JSON Lines."""

    def __init__(self, name: str, pieces: Iterator[Any], has_ids: bool) -> None:
        self.name, self._pieces, self.has_ids = name, pieces, has_ids
        self._items: list[Any] = []
        self.tokens = 0.0

    def extend_to(self, tokens: float) -> None:
        while self.tokens < tokens and (piece := next(self._pieces, None)) is not None:
            self._items += piece if self.has_ids else [piece]
            self.tokens += len(piece) / (1 if self.has_ids else MANY_CHARACTERS_PER_TOKEN)

    def file(self) -> tuple[str, bytes]:
        if self.has_ids:
            return f"{self.name}.npy", npy_of(self._items)
        return f"{self.name}.jsonl", "".join(self._items).encode()


class Reader:
    """`tokenizer` is called only if it is needed, as it may take seconds. It may give None."""

    def __init__(self, options: Mapping[str, Any], tokenizer: Callable[[], Any]) -> None:
        self._field, self._tokenizer = options.get("text_field"), tokenizer
        tokens, context = (str(options.get(name)) for name in ("tokens", "context"))
        # The server refuses what is no number.
        self._context = int(context) if context.isdecimal() else DEFAULT_CONTEXT
        self._tokens = int(tokens) if tokens.isdecimal() else DEFAULT_TOKENS
        self._wants_bos = False

    @cached_property
    def _encoder(self) -> Encoder | None:
        tokenizer = self._tokenizer()
        return None if tokenizer is None else Encoder(tokenizer)

    def files_of(self, value: Any) -> Files:
        """The server tells the kind of each by its name and its content."""
        if isinstance(value, bytes):
            return Files([("text", value)])
        if isinstance(value, Mapping) and "input_ids" in value:
            return Files([("text.npy", npy_of(unpadded(value)))])
        is_one = isinstance(value, str | os.PathLike)
        if is_one or (isinstance(value, list | tuple) and value and all(map(is_path, value))):
            paths = [value] if is_one else value
            found = [self._open(*file) for path in paths for file in files_at(path).items()]
        else:
            found = [self._draft("text", rows_of(value))]
        self._fill([each for each in found if isinstance(each, Draft)])
        files = Files(each.file() if isinstance(each, Draft) else each for each in found)
        if self._wants_bos and self._encoder and self._encoder.adds_bos:
            files.append(ASKS_FOR_BOS)
        return files

    def _fill(self, drafts: list[Draft]) -> None:
        """The server takes from all files in turns, until it has enough."""
        wanted = SPREAD * (self._tokens + max(MOST_HELD_OUT, self._context))
        level = wanted / max(len(drafts), 1)
        while drafts:
            for draft in drafts:
                draft.extend_to(level + self._context)
            wanted -= int(sum(draft.tokens for draft in drafts if draft.tokens < level))
            longer = [draft for draft in drafts if draft.tokens >= level]
            drafts = longer if len(longer) < len(drafts) else []
            level = wanted / max(len(drafts), 1)

    def _open(self, name: str, path: Path) -> Draft | tuple[str, Path]:
        if path.is_dir():
            return self._draft(name, rows_of_saved(path))
        if path.suffix.lower() == ".parquet":
            return self._draft(name, rows_of_parquet(path))
        try:
            first = self._first_of(rows_of_json(path))[0] if fits(JSON, name) else None
        except (OSError, EOFError, ValueError):
            first = None
        if self._is_templated(first) or (isinstance(first, Mapping) and self._is_tokenized(first)):
            return self._draft(name, rows_of_json(path))
        return name, path

    def _is_empty(self, row: Any) -> bool:
        has_ids = isinstance(row, Mapping) and self._is_tokenized(row)
        return not has_ids and is_empty(row, self._field)

    def _first_of(self, rows: Iterator[Any]) -> tuple[Any, int]:
        """The first row that is not empty, or None, and its number."""
        filled = ((row, n) for n, row in enumerate(rows, 1) if not self._is_empty(row))
        return next(filled, (None, 0))

    def _draft(self, name: str, rows: Iterator[Any]) -> Draft:
        """The first row that is not empty tells the kind of all."""
        first, start = self._first_of(rows)
        if first is None:
            raise ValueError("`text` is empty" if name == "text" else f"{name} is empty")
        rows = chain([first], rows)
        if self._is_tokenized(first):
            self._wants_bos |= isinstance(first, Mapping)
            return Draft(name, map(self._ids_in, rows), has_ids=True)
        if self._is_templated(first):
            self._wants_bos = True
            pieces = (self._encode(row, f"row {n} of {name}") for n, row in enumerate(rows, start))
            return Draft(name, pieces, has_ids=True)
        return Draft(name, map(self._line_of, rows), has_ids=False)

    def _is_tokenized(self, row: Any) -> bool:
        if isinstance(row, Mapping):
            row = row.get(self._field or "input_ids", "")
            return not isinstance(row, str | Mapping | int) and self._is_tokenized(row)
        return not isinstance(row, str) and not is_chat(row) and not is_null(row)

    def _is_templated(self, row: Any) -> bool:
        try:
            is_one = isinstance(content_of(row, self._field), Chat)
        except (LookupError, ValueError, TypeError, AttributeError):
            return False
        return is_one and bool(self._encoder and self._encoder.template)

    def _ids_in(self, row: Any) -> list[int]:
        if not isinstance(row, Mapping):
            return flat([row])
        return unpadded(row) if self._field in (None, "input_ids") else flat(row[self._field])

    def _encode(self, row: Any, place: str) -> list[int]:
        assert self._encoder
        try:
            if (content := content_of(row, self._field)) is not None:
                return self._encoder.tokens_of(content)
        except Exception as error:  # a template may raise anything
            raise ValueError(f"the chat template fails on {place}: {error!r}") from error
        raise ValueError(f"{place} has no chat and no text: {reprlib.repr(row)}")

    def _line_of(self, row: Any) -> str:
        """Only the row's text is sent, since other columns may be private. If it is unclear which
        that is, the server gets their names."""
        if is_empty(row, self._field):
            return ""
        if isinstance(row, Mapping):
            unclear = {str(name): x if len(row) == 1 else None for name, x in row.items()}
            row = columns_of(row, self._field) or unclear
        elif isinstance(row, str) or is_chat(row):
            row = {self._field or ("text" if isinstance(row, str) else "messages"): row}
        else:
            raise TypeError(f"`text` must be {KINDS}, but it holds {reprlib.repr(row)}")
        return json.dumps(row, default=lambda _: None) + "\n"
