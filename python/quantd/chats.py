"""From a row in any of the usual layouts to a chat or a document, as the server reads them."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

# The first that a row has counts, so `text` wins over what it was rendered from.
LAYOUTS = [
    ("text",),
    ("messages",),
    ("conversations",),
    ("conversation",),
    ("instruction", "output"),
    ("instruction", "response"),
    ("prompt", "completion"),
    ("prompt", "response"),
    ("question", "answer"),
]
CHAT_COLUMNS = "messages", "conversations", "conversation"
BESIDE_CHATS = "system", "history", "tools", "functions", "chat_template_kwargs"
BESIDE_INSTRUCTIONS = "input", "context"
ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function_response": "tool"}


class Chat(NamedTuple):
    """`settings` are for the template. `is_pair` says that the last two messages were strings."""

    messages: list[dict[str, Any]]
    settings: dict[str, Any]
    is_pair: bool = False


def parsed(value: Any) -> Any:
    """Data sets often keep tools and arguments as JSON in a string, and templates want objects."""
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value)
    return value


def is_null(value: Any) -> bool:
    """Also for NaN and NA, which pandas has in its place."""
    is_nan = isinstance(value, float) and not math.isfinite(value)
    return value is None or is_nan or type(value).__name__ == "NAType"


def is_blank(value: Any) -> bool:
    return is_null(value) or (isinstance(value, str | list) and not value)


def unquoted(side: Any) -> Any:
    """A prompt or a completion from CSV may hold messages as JSON. None if they are a repr."""
    if not isinstance(side, str):
        return side
    if side.startswith("[{'") and "'role': '" in side and "'content': " in side:
        return None
    turns = parsed(side)
    keys = set(turns[0]) if is_chat(turns) else set()
    has_turns = "text" not in keys and (keys >= {"role", "content"} or keys >= {"from", "value"})
    return turns if has_turns else side


def is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else None
    return isinstance(first, Mapping) and ("role" in first or "from" in first)


def message(role: str, content: Any) -> dict[str, Any]:
    return {"role": role, "content": content}


def call_of(call: Mapping[str, Any]) -> dict[str, Any]:
    function = dict(call.get("function", call))
    function["arguments"] = parsed(function.get("arguments", {}))
    return {"type": "function", **(call if "function" in call else {}), "function": function}


def message_of(turn: Mapping[str, Any]) -> dict[str, Any]:
    made = {key: value for key, value in turn.items() if value is not None}
    if "role" not in made:
        made |= message(made.pop("from"), made.pop("value", ""))
    if made["role"] == "function_call":  # as in LLaMA-Factory's ShareGPT
        calls = json.loads(made["content"])
        made = {"role": "assistant", "tool_calls": calls if isinstance(calls, list) else [calls]}
    if calls := parsed(made.pop("tool_calls", None)):
        made["tool_calls"] = list(map(call_of, calls))
    content = made.get("content", "")
    if isinstance(content, list):  # which many templates would print as Python does
        content = "".join(part["text"] for part in content if part["type"] == "text")
    return made | message(ROLES.get(made["role"], made["role"]), content)


def layouts_in(row: Mapping[Any, Any], field: str | None) -> list[tuple[str, ...]]:
    names = {str(name).lower() for name in row}
    return [each for each in ([(field.lower(),)] if field else LAYOUTS) if names.issuperset(each)]


def is_empty(row: Any, field: str | None) -> bool:
    """Whether the row is one to skip: it has the columns for text, but nothing in them."""
    if not isinstance(row, Mapping):
        return is_blank(row)
    if layouts_in(row, field):
        return not columns_of(row, field)
    return not row or (len(row) == 1 and not field and all(map(is_blank, row.values())))


def columns_of(row: Mapping[Any, Any], field: str | None) -> dict[str, Any]:
    """Those that make up the row's text, the main ones first. It is empty if none has any."""
    cells = {str(name).lower(): value for name, value in row.items() if not is_null(value)}
    if field and not is_null(row.get(field)):
        cells[field.lower()] = row[field]
    whole = (names for names in layouts_in(row, field) if all(name in cells for name in names))
    main = next((names for names in whole if not all(is_blank(cells[n]) for n in names)), None)
    if not main:
        return {}
    beside = BESIDE_CHATS + BESIDE_INSTRUCTIONS * (main[0] == "instruction" and not field)
    return {name: cells[name] for name in (*main, *beside) if name in cells}


def content_of(row: Any, field: str | None) -> Chat | str | None:
    """A document is a string, and so is an empty row. None if the row has no text."""
    if is_empty(row, field):
        return ""
    if not isinstance(row, Mapping):
        row, field = {"text": row}, None
    columns = columns_of(row, field)
    main = [name for name in columns if name not in BESIDE_CHATS + BESIDE_INSTRUCTIONS]
    first, *answer = [columns[name] for name in main or list(columns)[:1]] or [None]
    if main and main[0] in CHAT_COLUMNS:
        first = parsed(first)
    elif answer and main[0] != "instruction":
        first, *answer = map(unquoted, (first, *answer))
    if isinstance(first, list | str) and not answer and not is_chat(first):
        return first if isinstance(first, str) else None if first else ""
    if not all(isinstance(side, str) or is_chat(side) for side in (first, *answer)):
        return None
    more = columns.get("input", columns.get("context", ""))
    if isinstance(first, str) and more not in ("", [], {}):
        if isinstance(more, bool) or not isinstance(more, str | int):
            return None
        first = f"{first}\n\n{more}"
    history = (parsed(columns.get("history")) or []) if answer else []
    if not isinstance(history, list | tuple):
        return None
    turns = [message("system", columns["system"])] if columns.get("system") else []
    for sides in [*history, (first, *answer)]:
        for role, side in zip(("user", "assistant"), sides, strict=False):
            turns += map(message_of, side) if is_chat(side) else [message(role, side)]
    if columns.get("system") and turns[1]["role"] == "system":
        del turns[0]
    tools = parsed(columns.get("tools") or columns.get("functions")) or None
    settings = {"tools": tools, **(parsed(columns.get("chat_template_kwargs")) or {})}
    return Chat(turns, settings, all(isinstance(side, str) for side in (first, *answer)))
