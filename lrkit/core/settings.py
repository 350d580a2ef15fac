"""The base of every settings class: typed, frozen and strict about unknown keys."""

from collections.abc import Container, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, GetPydanticSchema, ValidationError, model_validator
from pydantic_core import core_schema

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import read_json

MAX_JSON_BYTES = 10_000_000


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _suggest_known_key(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                close = get_close_matches(str(key), list(cls.model_fields), n=1)
                hint = f"did you mean '{close[0]}'?" if close else None
                known = f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key '{key}'; {hint or known}")
        return values

    @classmethod
    def parse(cls, values: object, source: object) -> Self:
        """Validate `values`, naming `source` and the key in any error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UsageError(f"{source}: {explain(error)}") from None

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a JSON file, where a fault is a failure and not a wrong call."""
        try:
            return cls.parse(read_json(path, MAX_JSON_BYTES), path)
        except UsageError as error:
            raise LrkitError(str(error)) from None

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def replace(self, **changes: object) -> Self:
        """A validated copy. A change to None leaves the setting as it is."""
        given = {key: value for key, value in changes.items() if value is not None}
        return self.parse(self.model_dump() | given, "options")

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A validated copy, with nested changes."""
        return self.model_validate(merge(self.model_dump(), changes))


def explain(error: ValidationError) -> str:
    """The key and the cause of the first problem."""
    problem = error.errors()[0]
    key, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    return f"{key}: {cause}" if key else cause


def merge(
    base: Mapping[str, Any], changes: Mapping[str, Any], parts: Container[str] = ()
) -> dict[str, Any]:
    """Nested mappings are merged too, but one of `parts` starts anew when its `kind` changes."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        if nested and key in parts:
            nested = value.get("kind") in (None, merged[key].get("kind"))
        merged[key] = merge(merged[key], value, parts) if nested else value
    return merged


def _choose_by_kind(parts: Any, handler: Any) -> core_schema.CoreSchema:
    kinds = {part.model_fields["kind"].default: part for part in get_args(parts)}

    def choose(values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if not (part := kinds.get(str(values.get("kind", next(iter(kinds)))))):
            raise ValueError(f"unknown kind '{values['kind']}'; the kinds are {', '.join(kinds)}")
        return part.model_validate(values)

    return core_schema.no_info_before_validator_function(choose, handler(parts))


by_kind = GetPydanticSchema(_choose_by_kind)
"""Annotates a union of parts' settings: the key `kind` picks one, and the first is the default."""
