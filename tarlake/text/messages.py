"""A row of a chat dataset, in any of the usual shapes, as what a chat template takes."""

import ast
import json
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from tarlake.errors import InputError, listing
from tarlake.text.tokenizers import without_half_pairs

Message: TypeAlias = dict[str, Any]

ASSISTANT = "assistant"

_ROLES = {
    **{role: role for role in ("system", "developer", "user", ASSISTANT, "tool", "function", "ipython")},
    "human": "user",
    **dict.fromkeys(["gpt", "chatgpt", "bing", "bard", "bot", "model", "function_call"], ASSISTANT),
    "observation": "tool",
}


class Chat(NamedTuple):
    """Each message has a `role`, and text as its `content`. `learned` has the places of those to learn."""

    messages: list[Message]
    tools: list[Any] | None
    learned: list[int]


def chat_of(value: Any, system: Any = None, tools: Any = None) -> Chat | None:
    """None if it has no message. An `InputError` completes a sentence about the row.

    Args:
        value: Messages with `role` and `content`, or ShareGPT's with `from` and `value`, or their JSON.
        system: The row's system prompt, which counts unless the messages have one.
        tools: The row's list of tools, or its JSON.
    """
    given = _listed(value, "messages")
    if not given:
        return None
    messages = [_message(number, message) for number, message in enumerate(given, 1)]
    if isinstance(system, str) and system and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": without_half_pairs(system)})
    learned = [
        place
        for place, message in enumerate(messages)
        if message["role"] == ASSISTANT and message.get("weight") != 0  # as in OpenAI's format
    ]
    return Chat(messages, _listed(tools, "tools") or None, learned)


def _listed(value: Any, what: str) -> list[Any]:
    if value is None or value != value or value == "":
        return []
    value = parsed(value)
    if not isinstance(value, list):
        raise InputError(f"has {value!r:.60} in place of a list of {what}. Mend it, or check --column.")
    return value


def parsed(value: Any) -> Any:
    """A cell holds a list as JSON, or as Python prints it, which is how pandas saves one."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # NumPy parts the objects of an array by line ends, which Python never prints inside a text.
            return ast.literal_eval(value.replace("}\n {", "}, {"))
    return value


def _message(number: int, given: Any) -> Message:
    if not isinstance(given, dict):
        raise InputError(f"has {given!r:.60} as message {number}. Give it a `role` and a `content`.")
    message = {name: value for name, value in given.items() if value is not None}  # Parquet fills gaps
    speaker = str(message.pop("role", None) or message.pop("from", None)).strip().lower()
    if speaker not in _ROLES:
        raise InputError(
            f"has no known role in message {number}, {given!r:.80}. Its `role` or `from` must be one of "
            f"{listing(_ROLES)}."
        )
    content = message.pop("content", None)
    if content is None:
        content = message.pop("value", None)
    if speaker == "function_call":
        calls = parsed(content)
        calls = calls if isinstance(calls, list) else [calls]
        message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
        content = None
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = [_call(number, call) for call in _listed(calls, "tool calls")]
    elif content is None:
        raise InputError(f"has no `content` or `value` in message {number}, {given!r:.80}. Mend it.")
    return {**message, "role": _ROLES[speaker], "content": _text(number, content)}


def _text(number: int, content: Any) -> str:
    if isinstance(content, list) and all(map(_is_text_part, content)):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str | None):
        raise InputError(f"has {content!r:.60} in message {number}, and only text can be stored. Mend it.")
    return without_half_pairs(content or "")


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _call(number: int, call: Any) -> dict[str, Any]:
    """Templates take the arguments as an object, where OpenAI's format has them as JSON text."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError(f"has a tool call without a name in message {number}, {call!r:.60}. Mend it.")
    function = {**function, "arguments": parsed(function.get("arguments", {}))}
    return {**call, "function": function} if "function" in call else function
