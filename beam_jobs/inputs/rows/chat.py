"""`tokenize.chat`: a model's own Jinja template, rendered as transformers renders it."""

import datetime
import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from beam_jobs import storage
from beam_jobs.config import tokenizer
from beam_jobs.config.rows import CHAT_FILES, Tokenize
from beam_jobs.errors import JobError

ASSISTANT = "assistant"
ROLES = ("system", "developer", "user", ASSISTANT, "tool")
MOST_MESSAGES = 1000  # the chat so far is rendered again for each turn

Message = dict[str, str]


class BadChatError(Exception):
    """Why one chat cannot be trained on, as the end of a sentence about its column."""


@dataclass(frozen=True)
class ChatTemplate:
    path: str
    text: str
    special_tokens: dict[str, str]
    now: datetime.datetime  # some templates write the date, which all workers must agree on

    @classmethod
    def of(cls, keys: Tokenize) -> "ChatTemplate":
        jinja_path, config_path, tokens_path = keys.chat_files.values()
        config = _read_settings(config_path)
        if "added_tokens_decoder" not in config:  # as older releases of transformers saved it
            config |= _read_settings(tokens_path)
        path, text = config_path, config.get("chat_template")
        if storage.stat(jinja_path):
            path, text = jinja_path, storage.read(jinja_path).decode(errors="replace")
        elif isinstance(text, list):
            named = (each for each in text if isinstance(each, dict))
            text = {each.get("name"): each.get("template") for each in named}.get("default")
        if not text or not isinstance(text, str):
            raise JobError(
                f"input.tokenize.chat: there is no chat template beside {keys.by}, neither in "
                f"{CHAT_FILES[0]} nor in {CHAT_FILES[1]}. Save the whole tokenizer of a chat model "
                "there, or use `prompt` and `column`."
            )
        given = {
            name: value.get("content") if isinstance(value, dict) else value
            for name, value in config.items()
            if name.endswith("_token")
        }
        # Jinja writes nothing for an unknown name, and the model would never learn to stop.
        for name in sorted(_compile(path, text)[1] & {"bos_token", "eos_token"} - given.keys()):
            raise JobError(f"{path}: the chat template uses `{name}`. Give it in {config_path}.")
        tokens = {name: value for name, value in given.items() if isinstance(value, str)}
        return cls(path, text, tokens, datetime.datetime.now())

    @property
    def other_fields(self) -> list[str]:
        """What the template may read of a message beside its role and content, as `tool_calls`."""
        return sorted(_compile(self.path, self.text)[2] - {"role", "content", *ROLES})

    def parts(self, messages: Sequence[Message]) -> list[str]:
        """The rendered chat, cut so that every second part is what an assistant's turn adds."""
        if len(messages) > MOST_MESSAGES:
            raise BadChatError(f"has more than the limit of {MOST_MESSAGES:,} messages")
        for role in (each["role"] for each in messages if each["role"] not in ROLES):
            raise BadChatError(f"has the unknown role {role[:40]!r}; use {', '.join(ROLES)}")
        turns = [place for place, each in enumerate(messages) if each["role"] == ASSISTANT]
        if not turns:
            raise BadChatError("has no assistant's turn, and so nothing to learn")
        whole, cuts = self._render(messages), [0]
        for place in turns:
            asked = self._render(messages[:place], add_generation_prompt=True)
            answered = whole if place + 1 == len(messages) else self._render(messages[: place + 1])
            if not (answered.startswith(asked) and whole.startswith(answered)):
                raise BadChatError(
                    f"changes its earlier turns at message {place + 1}, when the template in "
                    f"{self.path} adds later ones, so the assistant's part cannot be told; use a "
                    "template that only appends"
                    if place
                    else "starts with an assistant's turn, for which the template has no prompt"
                )
            cuts += [len(asked), len(answered)]
        if cuts[-1] < len(whole):
            cuts.append(len(whole))
        return [whole[start:stop] for start, stop in zip(cuts, cuts[1:], strict=False)]

    def _render(self, messages: Sequence[Message], add_generation_prompt: bool = False) -> str:
        template = _compile(self.path, self.text)[0]
        try:
            return str(
                template.render(
                    self.special_tokens,
                    messages=messages,
                    add_generation_prompt=add_generation_prompt,
                    tools=None,
                    documents=None,
                    strftime_now=self.now.strftime,
                )
            )
        except Exception as error:  # the template is a program, and may fail in any way
            raise BadChatError(
                f"makes the chat template in {self.path} fail: {error!s:.200}"
            ) from None


def _read_settings(path: str) -> dict[str, Any]:
    try:
        return dict(json.loads(storage.read(path))) if storage.stat(path) else {}
    except (ValueError, TypeError) as error:
        raise JobError(f"input.tokenize.chat: {path} is no JSON object: {error}") from None


@functools.lru_cache(2)
def _compile(path: str, text: str) -> tuple[Any, set[str], set[str]]:
    """The template in Jinja's sandbox, the variables that it reads, and the fields that it may."""
    try:
        import jinja2.ext
        import jinja2.meta
        import jinja2.nodes
        import jinja2.sandbox
    except ImportError:
        raise JobError(f"input.tokenize.chat needs a library: {tokenizer.INSTALL}") from None

    class Generation(jinja2.ext.Extension):
        """Some templates mark the assistant's text with this tag, which changes none of it."""

        tags = {"generation"}

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    try:
        parsed = environment.parse(text)
        words = {node.attr for node in parsed.find_all(jinja2.nodes.Getattr)}
        words |= {str(node.value) for node in parsed.find_all(jinja2.nodes.Const)}
        variables = jinja2.meta.find_undeclared_variables(parsed)
        return environment.from_string(text), variables, set(filter(str.isidentifier, words))
    except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
        raise JobError(f"{path}: the chat template is not valid Jinja: {error}") from None


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """The `tojson` filter for templates. Jinja's own would escape text for HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)
