"""The JSON Schema of the job file: the models' own, and what their validators add to it."""

from typing import Any

from beam_jobs.config import Job
from beam_jobs.config.job import RESERVED_NAMES
from beam_jobs.transforms.encodings.positional import Positional

_NULL = {"type": "null"}
_SPLIT_NAME = {"pattern": r"^[^\s/\\]{1,100}$"}  # editors' \w has no letters beyond ASCII


def job_schema() -> dict[str, Any]:
    schema = _tidy(Job.model_json_schema())
    _add_validators(schema, schema["$defs"])
    for section in (schema, *schema["$defs"].values()):
        _allow_empty_keys(section)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _tidy(node: Any) -> Any:
    """Without generated titles and nulls, and with plain types in one list."""
    if isinstance(node, list):
        return [_tidy(item) for item in node if item != _NULL]
    if not isinstance(node, dict):
        return node
    tidy = {key: _tidy(item) for key, item in node.items() if key != "title" and item is not None}
    if tidy.get("exclusiveMaximum") == 2**62:
        del tidy["exclusiveMaximum"]
    if choices := tidy.pop("anyOf", None) or tidy.pop("oneOf", None):
        if len(choices) == 1:
            return choices[0] | tidy
        if all(choice.keys() == {"type"} for choice in choices):
            return {"type": [choice["type"] for choice in choices], **tidy}
        if "minLength" in tidy and any(choice.get("type") == "array" for choice in choices):
            tidy["minItems"] = tidy["minLength"]
        return {"anyOf": choices, **tidy}
    return tidy


def _add_validators(job: dict[str, Any], sections: dict[str, Any]) -> None:
    def key(section: str, name: str) -> dict[str, Any]:
        return sections[section]["properties"][name]

    # --output may give them.
    job["required"].remove("output")
    del sections["Output"]["required"]

    free_name = {"not": {"enum": list(RESERVED_NAMES)}}
    features = job["properties"]["features"]
    by_name, names = features["anyOf"]
    by_name |= {"minProperties": 1, "propertyNames": free_name}
    by_name["additionalProperties"] = {"anyOf": [by_name["additionalProperties"], _NULL]}
    names |= {"minItems": 1, "items": {"type": "string", **free_name}}
    job["properties"]["targets"]["propertyNames"] = free_name

    size = {"type": "integer", "minimum": 1}
    key("Feature", "shape")["anyOf"] = [size, {"type": "array", "items": size, "maxItems": 8}]
    sections["Input"]["properties"]["delimiter"] = {
        "anyOf": [key("Input", "delimiter"), {"enum": ["tab", "\\t"]}]
    }
    by_splits = [key("Split", name) for name in ("fractions", "starts", "last")]
    for by_split in (key("Input", "path"), *by_splits):
        by_split["propertyNames"] = _SPLIT_NAME
    key("Split", "fractions")["required"] = ["train"]
    sections["Split"]["oneOf"] = [_has("fractions"), _has("starts"), _has("last")]
    sections["Feature"] |= {
        "if": {"required": ["encode"], "properties": {"encode": {"const": Positional.encode}}},
        "then": {"required": ["alphabet", "positions"]},
    }


def _has(key: str) -> dict[str, Any]:
    return {"required": [key], "properties": {key: {"type": "object"}}}


def _allow_empty_keys(section: dict[str, Any]) -> None:
    """A key with nothing after it counts as left out."""
    for name, key in section["properties"].items():
        if name not in section.get("required", ()):
            notes = {note: key.pop(note) for note in ("description", "default") if note in key}
            choices = key["anyOf"] if key.keys() == {"anyOf"} else [key]
            section["properties"][name] = {**notes, "anyOf": [*choices, _NULL]}
