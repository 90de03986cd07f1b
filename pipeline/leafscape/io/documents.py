"""YAML and JSON documents: job files, cluster profiles and a job's own bookkeeping."""

import json
import re
from typing import Any

import yaml

from leafscape.errors import InputError
from leafscape.io import files

MAX_YAML_BYTES = 1_000_000
_MAX_VALUES = 200_000


class _Loader(yaml.SafeLoader):
    """Plain data only, typed as in YAML 1.2: the country NO and the plot 010 stay text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for name, _ in node.value:
            if isinstance(name, yaml.ScalarNode):
                if name.value in seen:
                    problem = f"{name.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=name.start_mark)
                seen.add(name.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d{0,30})",
    "float": r"[-+]?((0|[1-9]\d*)\.\d*|\.\d+)([eE][-+]?\d+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def parse_yaml(text: str, source: str) -> Any:
    """The plain data that YAML text holds."""
    try:
        document = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if r"'\t'" in str(error.problem) else ""
        raise InputError(f"{source}{line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, RecursionError, ValueError, KeyError, AttributeError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None
    # Aliases let a few lines stand for billions of values, or for themselves.
    pending, seen = [(document, 0)], 0
    while pending:
        (value, depth), seen = pending.pop(), seen + 1
        if seen + len(pending) > _MAX_VALUES or depth > 30:
            raise InputError(f"{source}: nested too deeply, or over {_MAX_VALUES:,} values")
        if isinstance(value, dict | list):
            items = value.values() if isinstance(value, dict) else value
            pending += [(item, depth + 1) for item in items]
    return document


def read_yaml(url: str) -> Any:
    """The plain data of a YAML file."""
    source = files.redact(url)
    if not files.exists(url) or files.is_folder(url):
        raise InputError(f"{source}: no such file")
    with files.open_file(url) as stream:
        content = stream.read(MAX_YAML_BYTES + 1)
    if len(content) > MAX_YAML_BYTES:
        raise InputError(f"{source}: over {MAX_YAML_BYTES:,} bytes; is this a YAML file?")
    # Text copied from a web page has no-break spaces, which YAML takes for letters.
    return parse_yaml(files.decode(content, source).replace("\N{NO-BREAK SPACE}", " "), source)


def read_json(url: str) -> Any:
    """A JSON file that leafscape wrote; None if it is not there."""
    try:
        return json.loads(files.read_bytes(url))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise InputError(f"{files.redact(url)} is damaged: {error}") from error


def write_json(url: str, value: Any) -> None:
    """Write JSON, NumPy's types included, with no credentials in it."""
    text = json.dumps(value, indent=1, default=lambda item: item.tolist())
    files.write_bytes(url, files.redact(text).encode())
