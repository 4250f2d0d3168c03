"""Settings from TOML and from flags, checked against the dataclasses that hold them."""

import difflib
import math
import re
import tomllib
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from sptnet.formats.errors import UserError
from sptnet.formats.label_table import read_text

from .settings import TrainSettings

PAPER_RECIPE = Path(__file__).with_name("paper.toml")
_MAX_BYTES = 2**20
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


def gather_settings(
    config: str | None, flags: dict[str, Any], assignments: Iterable[str]
) -> TrainSettings:
    """Apply a file, then the flags that are not None, then each KEY=VALUE."""
    saved = _read_file(PAPER_RECIPE if config == "paper" else Path(config)) if config else {}
    given = {name: value for name, value in flags.items() if value is not None}
    return with_assignments(_updated(_updated(TrainSettings(), saved, ""), given, ""), assignments)


def with_assignments(settings: TrainSettings, assignments: Iterable[str]) -> TrainSettings:
    for assignment in assignments:
        settings = _updated(settings, _parse_assignment(assignment), "")
    return settings


def _read_file(path: Path) -> dict[str, Any]:
    text = read_text(path, _MAX_BYTES)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        shown = ": " + ascii(text.split("\n")[int(line[1]) - 1][:80]) if line else "."
        raise UserError(f"{path} is not valid TOML: {error}{shown}") from error
    if not table:
        raise UserError(f"{path} holds no settings.")
    for name, value in table.items():
        if name.lower() == "weights" and isinstance(value, str):
            table[name] = str(path.parent / Path(value).expanduser())
    return table


def _parse_assignment(text: str) -> dict[str, Any]:
    """Turn `loss.beta=3` into nested tables. Text needs no quotes."""
    key, equals, raw = (part.strip() for part in text.partition("="))
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, such as loss.beta=3, not {text!r}.")
    try:
        value = tomllib.loads(f"value = {raw}")["value"]
    except tomllib.TOMLDecodeError:
        value = raw
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


def _updated(settings: Any, table: dict[str, Any], prefix: str) -> Any:
    declared = {field.name: field for field in fields(settings)}
    changes = {}
    for typed, value in table.items():
        if (name := typed.lower()) in changes:
            raise UserError(f"{prefix}{name} is given twice.")
        if name not in declared:
            raise _unknown(prefix, name, settings)
        if not is_dataclass(current := getattr(settings, name)):
            changes[name] = _checked(prefix + name, value, declared[name].type)
            low, high = declared[name].metadata.get("range", (-math.inf, math.inf))
            if isinstance(value, int | float) and not low <= value <= high:
                wanted = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise UserError(f"{prefix}{name} must be {wanted}, not {value}.")
        elif isinstance(value, dict):
            changes[name] = _updated(current, value, f"{prefix}{name}.")
        else:
            raise UserError(f"{name} is a table of settings, [{name}], and cannot be {value!r}.")
    return replace(settings, **changes)


def _checked(name: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        if (choice := str(value).lower()) not in get_args(kind):
            raise UserError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}.")
        return choice
    kinds = get_args(kind) or (kind,)
    if float in kinds and type(value) is int:
        return float(value)
    if type(value) not in kinds or (isinstance(value, float) and not math.isfinite(value)):
        raise UserError(f"{name} must be {_KINDS[kinds[0]]}, not {value!r}.")
    return value


def _unknown(prefix: str, name: str, settings: Any) -> UserError:
    choices: dict[str, str] = {}
    for key, value in vars(settings).items():
        if is_dataclass(value):
            choices |= {inner: f"{key}.{inner}" for inner in vars(value) if inner not in choices}
    choices |= {key: prefix + key for key in vars(settings)}
    close = difflib.get_close_matches(name, choices, 1)
    hint = f"Did you mean {choices[close[0]]}?" if close else "docs/training.md lists them all."
    return UserError(f"There is no setting {prefix + name!r}. {hint}")
