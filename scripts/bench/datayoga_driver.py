"""Feeds DataYoga from a stream as cheaply as it can be fed. Runs in DataYoga's own environment."""

import json
import sys

import datayoga_core
import orjson
import redis
from datayoga_core.context import Context

GROUP = "datayoga"


def row_of(fields):
    row = orjson.loads(fields[b"value"])["after"]
    row["is_gift"] = int(row["is_gift"])  # its redis.write cannot take a boolean
    return row


def process_forever(rdi_url, stream, batch_size, target, steps):
    job = datayoga_core.compile({"steps": steps})
    job.init(Context(properties={"connections": {"target": target}}))
    rdi_db = redis.Redis.from_url(rdi_url, protocol=2)
    rdi_db.xgroup_create(stream, GROUP, 0)
    while True:
        for _, entries in rdi_db.xreadgroup(GROUP, "bench", {stream: ">"}, count=batch_size, block=1000):
            result = job.transform([row_of(fields) for _, fields in entries], deepcopy=False)
            if result.rejected:
                sys.exit(f"DataYoga rejected a record: {result.rejected[0].message}")
            ids = [entry_id for entry_id, _ in entries]
            rdi_db.pipeline(transaction=False).xack(stream, GROUP, *ids).xdel(stream, *ids).execute()


if __name__ == "__main__":
    process_forever(**json.loads(sys.argv[1]))
