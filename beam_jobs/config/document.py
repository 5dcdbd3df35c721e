"""YAML in which every scalar stays the text that was typed.

YAML's own typing turns `no` into false and `010` into 8. Here the job's model decides each type.
"""

from typing import Any

import yaml

from beam_jobs import limits
from beam_jobs.errors import JobError

Location = tuple[str, ...]

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Document:
    """The parsed `content`, and the line on which each key stands."""

    def __init__(self, text: str, source: str) -> None:
        self._source = source
        self._values = 0
        self.lines: dict[Location, int] = {}
        try:
            self._check_nesting(text)
            root = yaml.compose(text, _Loader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise JobError(
                f"{source}, line {line}: not valid YAML: {_explain(error, text)}"
            ) from None
        except (yaml.YAMLError, ValueError) as error:
            if isinstance(error, JobError):
                raise
            raise JobError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None
        self.content = None if root is None else self._convert(root, ())

    def _check_nesting(self, text: str) -> None:
        """Refuses YAML that is nested too deeply, on which composing would overflow the stack."""
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.NESTING:
                raise self._error(event, f"nested deeper than {limits.NESTING} levels")

    def _error(self, place: Any, problem: str) -> JobError:
        return JobError(f"{self._source}, line {place.start_mark.line + 1}: {problem}")

    def _convert(self, node: yaml.Node, location: Location, in_list: bool = False) -> Any:
        self._values += 1
        if self._values > limits.JOB_FILE_VALUES or len(location) > limits.NESTING:
            raise self._error(node, "aliases expand beyond the limit on a job file's size")
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            return [
                self._convert(item, (*location, str(number)), in_list=True)
                for number, item in enumerate(node.value)
            ]
        # In a list, `null` is a word like any other: a category, or a spelling of "missing".
        return None if node.tag == _NULL and not in_list else node.value

    def _convert_mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be plain text")
            place = (*location, key.value)
            if key.tag == _MERGE:
                bases = self._convert(value, place)
                for base in bases if isinstance(bases, list) else [bases]:
                    if not isinstance(base, dict):
                        raise self._error(key, "`<<` takes mappings")
                    merged = base | merged
            elif key.value in own:
                problem = (
                    f"the key {key.value!r} is repeated; it is on line {self.lines[place]} too"
                )
                raise self._error(key, problem)
            else:
                self.lines[place] = key.start_mark.line + 1
                own[key.value] = self._convert(value, place)
        return merged | own


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    problem = " ".join(filter(None, [error.problem, error.context]))
    if "alias" in problem or "cannot start any token" in problem:
        return f"{problem}. Quote a value that starts with * or %, and indent with spaces."
    if (place := text.find("\u00a0")) >= 0:
        line = text.count("\n", 0, place) + 1
        return f"{problem}. Line {line} has a no-break space, which YAML does not take for a space."
    return problem
