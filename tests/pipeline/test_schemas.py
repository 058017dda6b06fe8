from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from rdi.pipeline.schemas import json_schema

ROOT = Path(__file__).parents[2]
CONFIG, JOB = (Draft202012Validator(json_schema(file)) for file in ("config", "job"))


def errors(validator, text):
    return [each.message for each in validator.iter_errors(yaml.safe_load(text))]


def test_the_schemas_are_valid_and_accept_every_example():
    for validator, pattern in ((CONFIG, "*/config.yaml"), (JOB, "*/jobs/*.yaml")):
        validator.check_schema(validator.schema)
        files = list((ROOT / "config-examples").glob(pattern))
        assert files
        assert {file: errors(validator, file.read_text()) for file in files} == {file: [] for file in files}


def test_what_a_deploy_accepts_is_not_marked():
    config = """
        sources:
          pg:
            active: "${ON}"
            logging: {level: INFO}
            connection: {type: postgresql, port: "${PORT}", username: app, database: 1234}
            tables: {public.orders: null, public.items: {keys: [id]}}
            advanced:
        targets:
          target: {connection: {type: redis, host: cache, port: "6379"}}
        processors: {duration: 100, target_data_type: JSON, read_batch_size: null}
    """
    assert errors(CONFIG, config) == []
    job = """
        source: {table: [a, b], row_format: data_only}
        transform:
          - {uses: remove_field, with: {field: a}}
          - {uses: add_field, with: {field: b, language: sql, expression: 1}}
        output:
          - {uses: redis.write, with: {expire: "${TTL}", mapping: [a, {b: c}]}}
          - uses: redis.write
    """
    assert errors(JOB, job) == []


@pytest.mark.parametrize(
    ("validator", "text"),
    [
        (CONFIG, "targets: {target: {connection: {host: a, port: many}}}"),
        (CONFIG, "targets: {target: {connection: {port: 1}}}"),
        (CONFIG, "processors: {type: spark}"),
        (CONFIG, "sources: {pg: {connection: {type: postgresql, hots: a}}}"),
        (JOB, "source: {tabel: a}"),
        (JOB, "{source: {table: a}, transform: [{uses: filter, with: {language: sql}}]}"),
        (JOB, "{source: {table: a}, output: [{uses: redis.write, with: {data_type: list}}]}"),
    ],
)
def test_mistakes_are_marked(validator, text):
    assert errors(validator, text)
