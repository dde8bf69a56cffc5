"""The parts that request bodies are made of. Types are strict, and unknown keys are ignored."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from cutaway.checkpoints.tokenizers.tokenizer import check_text
from cutaway.errors import CutawayError

Item = TypeVar("Item")


class Body(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Clients send null to mean the default."""
        if not isinstance(given, dict):
            return given
        fields = cls.model_fields
        required = {name for name, field in fields.items() if field.is_required()}
        return {
            name: given[name]
            for name in fields.keys() & given.keys()
            if given[name] is not None or name in required
        }


def _unicode(text: str) -> str:
    try:
        check_text(text)
    except CutawayError as error:
        raise ValueError(error) from None
    return text


def one_of(forms: str) -> WrapValidator:
    """For a union: one message, in place of one for each form that the value does not have."""

    def validate(value: Any, inner: Callable[[Any], Any]) -> Any:
        try:
            return inner(value)
        except ValidationError as error:
            own = (one["ctx"]["error"] for one in error.errors() if one["type"] == "value_error")
            raise ValueError(next(own, f"Input should be {forms}")) from None

    return WrapValidator(validate)


def only(*harmless: Any) -> AfterValidator:
    """For an option that would change the answer, and so cannot be ignored."""

    def validate(value: Any) -> Any:
        if value not in harmless:
            raise ValueError("This is not supported. Leave it out")
        return value

    return AfterValidator(validate)


Text = Annotated[str, AfterValidator(_unicode)]
Many = Annotated[list[Item], Field(fail_fast=True)]  # or each of a million items might have its own error
Some = Annotated[list[Item], Field(min_length=1, max_length=2048, fail_fast=True)]
Ids = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(min_length=1, fail_fast=True)]
Inputs = Annotated[
    Text | Ids | Some[Text] | Some[Ids],
    one_of("a text, a list of token ids, or a list of 1 to 2,048 of either, and no list may be empty"),
]
Hidden = SkipJsonSchema[Any]  # the schema lists only what works
Unsupported = Annotated[Hidden, only(False, "", [], {})]


def as_batch(inputs: Any) -> list[str | list[int]]:
    return [inputs] if isinstance(inputs, str) or isinstance(inputs[0], int) else inputs
