"""A tokenizer's chat template: the ids of a chat, and which of them the assistant says.

Few templates mark the assistant's turns, and a search for its words would also find a user's. So a chat is
rendered a second time, with a mark at each end of what the assistant says. If the marks change nothing else,
their places are those of its turns. Otherwise, as with tool calls, each turn is found from the chat up to it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.text.messages import ASSISTANT, Chat, Message
from tarlake.text.tokenizers import HuggingFaceTokenizer, without_half_pairs

ASSET = "chat_template.json"

_MARKS = range(0xF0000, 0xFFFFE)  # for private use, so no template knows them
_BESIDES_CONTENT = ("tool_calls", "reasoning_content", "reasoning", "thinking")


class Template(msgspec.Struct, frozen=True):
    """Jinja text, or several by name, and the special tokens that it may name. It is stored as `ASSET`."""

    chat_template: str | dict[str, str]
    special_tokens: dict[str, str | list[str]]


class Rendered(NamedTuple):
    """`turns` are the ranges of the text that the assistant says, each with what ends it."""

    text: str
    turns: list[tuple[int, int]]


class ChatEncoder:
    """It can be pickled. An `InputError` completes a sentence about the chat's row."""

    def __init__(self, tokenizer: HuggingFaceTokenizer, template: Template) -> None:
        self._tokenizer = tokenizer
        self._template = template
        added = sorted(filter(str.strip, tokenizer.added_tokens), key=len, reverse=True)
        self._added = re.compile("|".join(map(re.escape, added)) or r"(?!)")
        self._added_next = re.compile(rf"\s*(?:{self._added.pattern})")

    def __reduce__(self) -> tuple[type["ChatEncoder"], tuple[HuggingFaceTokenizer, Template]]:
        return ChatEncoder, (self._tokenizer, self._template)

    def render(self, chat: Chat) -> Rendered:
        text = self._text(chat.messages, chat.tools)
        turns = self._marked_turns(chat, text)
        if turns is None:
            turns = [self._turn(chat, place, text) for place in chat.learned]
        return Rendered(text, turns)

    def encode(self, chats: Sequence[Rendered]) -> Iterator[tuple[NDArray[Any], NDArray[np.bool_]]]:
        """The ids of each, and its mask. An id that lies partly in a turn counts as the assistant's."""
        for chat, (ids, ranges) in zip(chats, self._tokenizer.encode_ranges([chat.text for chat in chats])):
            mask = np.zeros(len(ids), bool)
            starts, stops = ranges.T
            for start, stop in chat.turns:
                first = stops.searchsorted(start, "right")
                # A special token of the turn's header may have swallowed the blanks after it.
                if first < len(ids) and self._added.search(chat.text, starts[first], start):
                    first += 1
                mask[first : starts.searchsorted(stop)] = True
            yield ids.astype(self._tokenizer.dtype), mask

    @cached_property
    def _apply(self) -> Callable[..., Any]:
        import tokenizers
        import transformers

        blank = tokenizers.Tokenizer(tokenizers.models.BPE())  # it only renders
        renderer: Any = transformers.PreTrainedTokenizerFast
        apply: Callable[..., Any] = renderer(
            tokenizer_object=blank, chat_template=self._template.chat_template
        ).apply_chat_template
        return apply

    @cached_property
    def _closing(self) -> str:
        """What the template puts after the assistant's words, up to its first special token."""
        mark = chr(_MARKS[0])
        turn = [{"role": "user", "content": "a"}, {"role": ASSISTANT, "content": mark}]
        last = self._text(turn, None).partition(mark)[2]
        earlier = self._text(turn + turn, None).partition(mark)[2]
        if special := self._added_next.match(earlier):
            return special[0]
        shared = last[: sum(takewhile(bool, map(str.__eq__, last, earlier)))]
        return shared.rstrip() or shared

    def _text(self, messages: list[Message], tools: Any, is_prompt: bool = False) -> str:
        apply = self._apply
        special = self._template.special_tokens
        try:
            text = apply(messages, tools=tools, add_generation_prompt=is_prompt, tokenize=False, **special)
        except Exception as error:  # a template is a program, and may raise anything
            raise InputError(
                f"has a chat that the tokenizer's template refuses ({str(error).rstrip('.'):.200}). Mend it."
            ) from None
        return without_half_pairs(text)

    def _marked_turns(self, chat: Chat, text: str) -> list[tuple[int, int]] | None:
        if any(chat.messages[place].get(name) for place in chat.learned for name in _BESIDES_CONTENT):
            return None
        mark = next(mark for mark in map(chr, _MARKS) if mark not in text)
        # A template may trim the blanks around a message, and does so only if they lie outside the marks.
        for trimmed in (str, str.strip, str.lstrip, str.rstrip):
            marked = list(chat.messages)
            for place in chat.learned:
                content = marked[place]["content"]
                marked[place] = {**marked[place], "content": mark + trimmed(content) + mark}
            parts = self._text(marked, chat.tools).split(mark)
            if len(parts) == 2 * len(chat.learned) + 1 and "".join(parts) == text:
                places = list(accumulate(map(len, parts)))
                return [(start, self._end(text, stop)) for start, stop in zip(places[::2], places[1::2])]
        return None

    def _end(self, text: str, stop: int) -> int:
        """That of a turn whose words stop here."""
        if special := self._added_next.match(text, stop):
            return special.end()
        if text.startswith(self._closing, stop):
            return stop + len(self._closing)
        return stop

    def _turn(self, chat: Chat, place: int, text: str) -> tuple[int, int]:
        """It starts where the prompt for it ends."""
        message = chat.messages[place]
        prompt = self._text(chat.messages[:place], chat.tools, is_prompt=True)
        through = self._text(chat.messages[: place + 1], chat.tools).rstrip()
        stops = [len(through)] if text.startswith(through) else []
        closing = self._closing.strip()
        if closing and closing not in message["content"] and closing in text[len(prompt) :]:
            stops.append(text.index(closing, len(prompt)) + len(closing))
        if not text.startswith(prompt) or min(stops, default=0) <= len(prompt):
            raise InputError(
                f"has a turn that cannot be found, message {place + 1}: the tokenizer's template spells the "
                "chat before it in another way once it goes on. Give each such turn a row that ends with it."
            )
        said = text[len(prompt) : min(stops)]
        for call in message.get("tool_calls", ()):
            if call.get("function", call)["name"] not in said:
                raise InputError(
                    f"has a tool call in message {place + 1}, which the tokenizer's template leaves out. Use "
                    "a tokenizer that knows tools, or write the call as the message's text."
                )
        return len(prompt), min(stops)
