"""Feeds DataYoga from streams as cheaply as it can be fed. Runs in DataYoga's own environment."""

import sys

import datayoga_core
import orjson
import redis
from datayoga_core.context import Context


def rows_of(entries, table, booleans, has_schemas, key_field):
    if has_schemas:
        rows = [orjson.loads(fields[b"value"])["payload"]["after"] for _, fields in entries]
    else:
        rows = [orjson.loads(fields[b"value"])["after"] for _, fields in entries]
    for name in booleans:  # its redis.write cannot take a boolean
        for row in rows:
            row[name] = int(row[name])
    if key_field:
        for row in rows:
            row[key_field] = f"{table}:id:{row['id']}"
    return rows


def drain(rdi_db, job, group, tables, batch_size, row_options):
    unread = dict.fromkeys(tables, ">")
    while batches := rdi_db.xreadgroup(group, "bench", unread, count=batch_size):
        done = rdi_db.pipeline(transaction=False)
        for stream, entries in batches:
            result = job.transform(rows_of(entries, tables[stream.decode()], **row_options), deepcopy=False)
            for rejected in result.rejected:
                done.xadd(b"dlq:" + stream, {"value": orjson.dumps(rejected.payload)}, maxlen=1000)
            ids = [entry_id for entry_id, _ in entries]
            done.xack(stream, group, *ids).xdel(stream, *ids)
        done.execute()


def serve(rdi_url, signal, target, steps, **options):
    job = datayoga_core.compile({"steps": steps})
    job.init(Context(properties={"connections": {"target": target}}))
    rdi_db = redis.Redis.from_url(rdi_url, protocol=2)
    while True:
        if rdi_db.blpop([signal], 1):
            drain(rdi_db, job, **options)


if __name__ == "__main__":
    serve(**orjson.loads(sys.argv[1]))
