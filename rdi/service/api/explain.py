"""The route that tells why a key is as it is. RDI has none."""

from base64 import b64decode
from typing import Annotated, Self

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import Base64Bytes, Field, field_validator, model_validator

from rdi.errors import RdiError
from rdi.service.api.context import Deployed, TheService
from rdi.service.api.models import Closed
from rdi.service.explain.inquiry import Inquiry
from rdi.service.explain.reply import Explanation

router = APIRouter(prefix="/api/v2/pipelines/{name}", tags=["inspection"])

_MOST_CHARACTERS = 2**14
_MOST_COLUMNS = 32

Text = Annotated[str, Field(max_length=_MOST_CHARACTERS)]


class Question(Closed):
    key: Text | None = None
    key_base64: Base64Bytes | None = Field(
        None, max_length=_MOST_CHARACTERS, description="For a key that may not be text"
    )
    table: Text | None = None
    where: dict[Text, Text] | None = Field(
        None, min_length=1, max_length=_MOST_COLUMNS, description="Columns, with values as unquoted text"
    )

    @field_validator("key_base64", mode="before")
    @classmethod
    def _is_strict_base64(cls, text: object) -> object:
        """pydantic would skip other characters, and so explain another key."""
        if isinstance(text, str):
            b64decode(text, validate=True)
        return text

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if {name for name, value in self if value is not None} not in (
            {"key"},
            {"key_base64"},
            {"table", "where"},
        ):
            raise ValueError("give one of: key, key_base64, or table with where")
        return self


@router.post("/explain")
def explain(
    view: Deployed, body: Question, _: Annotated[Closed, Query()], service: TheService, request: Request
) -> Explanation:
    """Compares a key, or the keys of a row, with what the jobs give for the source. It changes nothing."""
    inquiry = Inquiry(service, view, request.app.state.waits)
    try:
        if body.table is not None:
            return inquiry.of_rows(body.table, body.where or {})
        return inquiry.of_key(body.key_base64 or (body.key or "").encode())
    except RdiError as error:
        if type(error) is RdiError:  # a source or a target has failed
            raise HTTPException(502, str(error)) from None
        raise
