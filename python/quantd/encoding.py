"""Chats and documents to tokens, by a tokenizer of transformers and its template."""

from datetime import datetime
from functools import cached_property
from typing import Any

from .chats import Chat, message

TODAY = datetime(2024, 7, 26)  # as on the server, so that a result does not depend on the day
MARK = "\ue000"


class Encoder:
    """It gives the tokens that the server does, for a template that the server knows."""

    def __init__(self, given: Any) -> None:
        is_processor = hasattr(getattr(given, "tokenizer", None), "apply_chat_template")
        self._tokenizer = given.tokenizer if is_processor else given
        self.template = given.chat_template
        self._template = {"chat_template": self.template} if is_processor else {}

    def _apply(self, messages: list[Any], **options: Any) -> Any:
        options |= self._template | {"strftime_now": TODAY.strftime}
        return self._tokenizer.apply_chat_template(messages, **options)

    @cached_property
    def adds_bos(self) -> bool:
        bos = self._tokenizer.bos_token_id
        return bos is not None and self._tokenizer.encode("a")[0] == bos

    @cached_property
    def _end_of_turn(self) -> str:
        """What follows a user's message, and so shows that a prompt has been rendered already."""
        text = self._apply([message("user", MARK)], tokenize=False, add_generation_prompt=True)
        return str(text.rpartition(MARK)[2].strip().partition("\n")[0])

    def tokens_of(self, content: Chat | str) -> list[int]:
        """A template writes its own BOS, so none is added. A document ends with the EOS."""
        if isinstance(content, str):
            eos = self._tokenizer.eos_token_id
            ids: list[int] = self._tokenizer.encode(content, add_special_tokens=False)
            return ids + [eos] * (bool(ids) and eos is not None)
        pair = [each["content"] for each in content.messages[-2:]]
        if content.is_pair and self._end_of_turn and self._end_of_turn in pair[0]:
            return self.tokens_of("".join(pair))
        encoded = self._apply(content.messages, **content.settings, tokenize=True, return_dict=True)
        return list(encoded["input_ids"])
