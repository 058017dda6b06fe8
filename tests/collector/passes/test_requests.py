"""The stream of requests, as a collector takes it in."""

import asyncio
from types import SimpleNamespace

from rdi.collector.passes import requests
from rdi.store.streams.requests import Barrier
from tests.collector.passes.model import KEYS


def test_a_long_stream_of_requests_is_read_whole(monkeypatch):
    monkeypatch.setattr(requests, "_PAGE", 1)
    fields = [b"request", b'{"type":"Fetch","table":"pg.public.t","columns":["id"],"values":[["1"]]}']

    async def call(*command, blocks_for):
        last = int(command[-1])
        return [[b"stream", [[b"%d" % (last + 1), fields]]]] if last < 2000 else None

    taken = requests.Requests("stream")
    asyncio.run(taken.read(SimpleNamespace(call=call), lambda link, attempt: attempt(), blocks=False))
    assert len(taken.waiting()) == 2000


def test_a_barrier_is_dropped_when_its_time_is_up(world):
    async def call(command, *words, blocks_for=0):
        if command == "XDEL":
            world.execute(command, *words)

    world.create("public.t", 1000)
    world.configure(advanced={"snapshot.max.rows.per.second": 100})
    world.start()
    brief, patient = Barrier("brief", seconds=2), Barrier("patient", seconds=60)
    world.ask(brief)
    world.ask(patient)
    for left in [brief, patient], [patient]:
        world.run(1.5)
        asyncio.run(world.requests.read(SimpleNamespace(call=call), lambda link, attempt: attempt(), False))
        assert list(world.requests.waiting().values()) == list(world.asked.values()) == left
    replies = []
    execute = world.execute
    world.execute = lambda *command: replies.append(command[1]) if command[0] == "SET" else execute(*command)
    world.drain()
    assert replies == [KEYS.of_source("pg").passed("patient")]
