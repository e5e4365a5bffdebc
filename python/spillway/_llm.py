import itertools
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, overload

from spillway._errors import RowsFailed
from spillway._launch import PathLike
from spillway._outputs import Chunk, Output, chunk_of, output_of
from spillway._rows import Rows, items_of, rows_of
from spillway._server import Server

COMPLETIONS, CHATS = "/v1/completions", "/v1/chat/completions"
FAILURES_SHOWN = 10


def _is_message(item: Any) -> bool:
    return isinstance(item, Mapping) and "role" in item


def _merged(fields: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    """Null counts as unset."""
    return {name: value for name, value in (*fields.items(), *row.items()) if value is not None}


def _completion(row: dict[str, Any]) -> dict[str, Any]:
    # A list is always one prompt of token ids, though the API would take it for several prompts.
    return {**row, "prompt": [row["prompt"]]} if "prompt" in row else row


def _chat(row: dict[str, Any], system: str | None) -> dict[str, Any]:
    given = row.get("messages")
    if not isinstance(given, Iterable):
        return row  # for the program to refuse
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
    opener = messages[0]["role"] if messages and _is_message(messages[0]) else None
    if system is not None and opener not in ("system", "developer"):
        messages.insert(0, {"role": "system", "content": system})
    return {**row, "messages": messages}


class LLM:
    """A model that stays loaded until `close` or the end of a `with` block.

    Other keywords are the flags of `spillway serve`, such as `max_memory={"cpu": "8GiB"}`. The
    methods' keywords are request fields, such as `max_tokens=50`.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        ranks: int = 1,
        mpirun_options: Sequence[str] = (),
        progress: bool = True,
        **flags: Any,
    ) -> None:
        self._token_ids = flags.get("return_token_ids")
        self._server = Server(
            model, flags, ranks=ranks, mpirun_options=mpirun_options, progress=progress
        )

    def __enter__(self) -> "LLM":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Returns once every rank is gone."""
        self._server.close()

    @overload
    def generate(self, prompts: Rows, *, n: int, **fields: Any) -> list[Any]: ...
    @overload
    def generate(self, prompts: Rows, **fields: Any) -> list[Output]: ...
    def generate(self, prompts: Rows, **fields: Any) -> list[Any]:
        """Continues each prompt: raw text, token ids, or a row of `prompt` and its own fields.

        With `n` above 1, each output is a list.
        """
        rows = rows_of(items_of(prompts), "prompt")
        return self._answer(COMPLETIONS, (_completion(_merged(fields, row)) for row in rows))

    @overload
    def chat(
        self, chats: Rows, *, n: int, system: str | None = None, **fields: Any
    ) -> list[Any]: ...
    @overload
    def chat(self, chats: Rows, *, system: str | None = None, **fields: Any) -> list[Output]: ...
    def chat(self, chats: Rows, *, system: str | None = None, **fields: Any) -> list[Any]:
        """Answers each chat: a user's text, messages, or a row of `messages` and its own fields."""
        items = list(items_of(chats))
        rows = rows_of([items] if items and _is_message(items[0]) else items, "messages")
        return self._answer(CHATS, (_chat(_merged(fields, row), system) for row in rows))

    def stream(
        self, prompt: str | Sequence[int] | Sequence[Mapping[str, Any]], **fields: Any
    ) -> Generator[Chunk, None, None]:
        """Yields the answer to a raw prompt, or to a list of messages, as it is generated."""
        if len(prompt) > 0 and _is_message(prompt[0]):
            system = fields.pop("system", None)
            path, body = CHATS, _chat({**fields, "messages": prompt}, system)
        else:
            path, body = COMPLETIONS, _completion({**fields, "prompt": prompt})
        for event in self._server.events(path, {**body, "stream": True}):
            yield from map(chunk_of, event["choices"])

    def _answer(self, path: str, requests: Iterable[dict[str, Any]]) -> list[Any]:
        bodies = list(requests)
        if not bodies:
            return []
        wants_ids = [body.get("return_token_ids", self._token_ids) for body in bodies]
        for body in bodies:
            body["return_token_ids"] = body.get("return_token_ids") or True
        outputs: list[Any] = [None] * len(bodies)
        errors: dict[int, str] = {}
        for line in self._server.run_batch(path, bodies):
            if error := line["error"]:  # a line that could not be parsed has no custom_id
                errors[error["line"] - 1] = error["message"]
            else:
                at = line["custom_id"]
                outputs[at] = output_of(line["response"]["body"], bool(wants_ids[at]))
        if errors:
            first = itertools.islice(errors.items(), FAILURES_SHOWN)
            listed = "".join(f"\nrow {at}: {message}" for at, message in first)
            raise RowsFailed(f"{len(errors)} of {len(bodies)} rows failed{listed}", outputs, errors)
        return outputs
