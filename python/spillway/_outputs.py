"""Reshapes the server's OpenAI replies into the `output` objects of a batch."""

from collections.abc import Mapping
from typing import Any, TypedDict, cast


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class _Details(TypedDict, total=False):
    logprobs: dict[str, list[Any]]
    token_ids: list[int]
    prompt_truncated: bool
    unknown_tokens: int


class _OutputDetails(_Details, total=False):
    prompt_token_ids: list[int]


class Output(_OutputDetails):
    """An answer, as `spillway batch` writes it."""

    text: str
    finish_reason: str
    usage: Usage


class Chunk(_Details):
    """A piece of the answer `index`. Only its last piece has a `finish_reason`."""

    index: int
    text: str
    finish_reason: str | None


def _token_text(token: Mapping[str, Any]) -> str:
    try:
        return bytes(token["bytes"]).decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token["bytes"])


def _as_completion_logprobs(positions: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """A batch gives a chat's log-probabilities in the shape of a completion's."""
    columns: dict[str, list[Any]] = {
        name: [] for name in ("tokens", "token_logprobs", "top_logprobs", "text_offset")
    }
    offset = 0
    for position in positions:
        top: dict[str, float] = {}
        for token in position["top_logprobs"]:
            top.setdefault(_token_text(token), token["logprob"])
        columns["tokens"].append(_token_text(position))
        columns["token_logprobs"].append(position["logprob"])
        columns["top_logprobs"].append(None if position["logprob"] is None else top)
        columns["text_offset"].append(offset)
        offset += sum(byte & 0xC0 != 0x80 for byte in position["bytes"])
    return columns


def _flattened(choice: dict[str, Any]) -> dict[str, Any]:
    """Keys that are not known here pass through."""
    if message := choice.pop("message", None) or choice.pop("delta", None):
        message.pop("role", None)
        choice |= {"text": message.pop("content") or "", **message}
    if choice["logprobs"] is None:
        del choice["logprobs"]
    return {"text": choice.pop("text"), **choice}


def chunk_of(choice: dict[str, Any]) -> Chunk:
    return cast(Chunk, _flattened(choice))


def output_of(reply: dict[str, Any], with_token_ids: bool) -> Output | list[Output]:
    """The reply must hold token ids, which alone tell the length of each of several answers."""
    outputs = []
    for choice in reply["choices"]:
        output = _flattened(choice)
        del output["index"]
        if "content" in output.get("logprobs", ()):
            output["logprobs"] = _as_completion_logprobs(output["logprobs"]["content"])
        prompt, answer = len(output["prompt_token_ids"]), len(output["token_ids"])
        output["usage"] = Usage(
            prompt_tokens=prompt, completion_tokens=answer, total_tokens=prompt + answer
        )
        if not with_token_ids:
            del output["prompt_token_ids"], output["token_ids"]
        outputs.append(cast(Output, output))
    return outputs[0] if len(outputs) == 1 else outputs
