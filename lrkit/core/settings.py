"""The base of every settings class: typed, frozen and strict about unknown keys."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import read_json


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
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            cause = problem["msg"].removeprefix("Value error, ")
            raise UsageError(": ".join(filter(None, [str(source), key, cause]))) from None

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a JSON file, where a fault is a failure and not a wrong call."""
        try:
            return cls.parse(read_json(path), path)
        except UsageError as error:
            raise LrkitError(str(error)) from None

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def replace(self, **changes: object) -> Self:
        """A validated copy. A change to None leaves the setting as it is."""
        given = {key: value for key, value in changes.items() if value is not None}
        return self.parse(self.model_dump() | given, "options")
