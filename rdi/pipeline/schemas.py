"""JSON Schemas of the files as users write them, for editors. Only a deploy checks everything."""

from typing import Any, Literal

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from rdi.pipeline.config import Config, Processors
from rdi.pipeline.jobs import Job
from rdi.pipeline.sources import Login

_REFERENCE = r"\$\{[^${}]+\}"
_QUOTED = {"integer": r"^\s*\d+\s*$", "boolean": "^([Tt]rue|[Ff]alse|[Yy]es|[Nn]o|[Oo]n|[Oo]ff)$"}


def json_schema(file: Literal["config", "job"]) -> dict[str, Any]:
    model = Config if file == "config" else Job
    return model.model_json_schema(schema_generator=_AsWritten)


class _AsWritten(GenerateJsonSchema):
    """Adds what the models accept and then tidy away: references, quoted numbers, blanks and old names."""

    def generate(self, schema: CoreSchema, mode: JsonSchemaMode = "validation") -> JsonSchemaValue:
        return {"$schema": self.schema_dialect} | super().generate(schema, mode)

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return _or_text(super().int_schema(schema))

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return _or_text(super().bool_schema(schema))

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        choices = super().literal_schema(schema)
        if "enum" not in choices:
            return choices
        names = schema["expected"]
        spelt = [*map(str.upper, names), *map(str.title, names), *["data_only"] * ("partial" in names)]
        return {"anyOf": [choices, {"type": "string", "pattern": f"^({'|'.join(spelt)})$|{_REFERENCE}"}]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        if schema["schema"]["type"] == "nullable" or "const" in described:
            return described
        default = {"default": described.pop("default")} if "default" in described else {}
        return {"anyOf": [described, {"type": "null"}]} | default

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described, model = super().model_schema(schema), schema["cls"]
        properties = described["properties"]
        if issubclass(model, Login):
            properties["username"] = properties["user"]
        if model is Processors:
            properties |= {name: {"deprecated": True} for name in sorted(Processors.retired)}
        # A table or a section may be named and left blank.
        return described if described.get("required") else described | {"type": ["object", "null"]}


def _or_text(described: JsonSchemaValue) -> JsonSchemaValue:
    kind = described["type"]
    return described | {"type": [kind, "string"], "pattern": f"{_QUOTED[kind]}|{_REFERENCE}"}
