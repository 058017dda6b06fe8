"""The base class and the value types that config and job models share."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

Language = Literal["jmespath", "sql"]

# Given (expression, language, is_map); returns what is wrong with the expression, if anything.
ExpressionCheck = Callable[[str | dict[str, Any], Language, bool], str | None]


@dataclass(frozen=True)
class Reading:
    """The validation context of a user's document, as opposed to a model built in code."""

    file: str = ""
    check_expression: ExpressionCheck | None = None


@dataclass(frozen=True)
class Stray:
    """Replaces the value of a key that does not belong, so that its error knows what does."""

    known: tuple[str, ...] = ()
    beside_with: bool = False


def mistake(message: str, fix: str) -> PydanticCustomError:
    """An error for a validator to raise. Neither text may quote the value, which may be a secret."""
    return PydanticCustomError("mistake", "{message}", {"message": message, "fix": fix})


def as_text(value: Any) -> Any:
    """YAML has no quotes around `1234` or `true`, but a password or a table may be called that."""
    return json.dumps(value) if isinstance(value, int | float) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise mistake("must be a whole number, not true or false", "write a number, or remove it")
    return value


Text = Annotated[str, BeforeValidator(as_text)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(as_text)]
Secret = Annotated[SecretStr, BeforeValidator(as_text)]
Natural = Annotated[int, Field(ge=0, lt=2**53), BeforeValidator(_not_boolean)]
Positive = Annotated[int, Field(ge=1, lt=2**53), BeforeValidator(_not_boolean)]


class Model(BaseModel):
    """A frozen section of a file. A key with no value counts as absent; an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, hide_input_in_errors=True)

    # Keys that older versions of RDI accepted. They are ignored.
    retired: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def normalise(cls, data: dict[str, Any], from_user: bool) -> dict[str, Any]:
        """Turn the forms that users may write into the one that the fields describe."""
        return data

    @model_validator(mode="before")
    @classmethod
    def _prepare(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        from_user = isinstance(info.context, Reading)
        known = tuple(field.alias or name for name, field in cls.model_fields.items())
        is_closed = from_user and cls.model_config["extra"] == "forbid"
        prepared = {}
        for key, value in cls.normalise(data, from_user).items():
            if key in cls.retired or (key in known and value is None):
                continue
            is_stray = is_closed and key not in known and not isinstance(value, Stray)
            prepared[key] = Stray(known) if is_stray else value
        return prepared
