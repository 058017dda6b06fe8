"""A database, a cycle and a processor, as plain as can be, around the real coordinator.

Time is made up, and reads happen when the test says, so a seed gives the same run each time.
"""

import random
from collections import Counter, defaultdict, deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import msgspec

from rdi.collector.cycles import Context, TablesChanged
from rdi.collector.events.rows import Layout, Rows
from rdi.collector.passes import coordinator, courier, fetches, reading, requests, scheduler, table_pass
from rdi.collector.passes.coordinator import Coordinator
from rdi.collector.passes.driver import NeedsPass, NotYet, Piece, View
from rdi.collector.passes.requests import Requests
from rdi.collector.postgres.catalog import Table as Captured
from rdi.collector.postgres.settings import Settings
from rdi.collector.tables.survey import Survey
from rdi.report import Collecting
from rdi.store import meter
from rdi.store.stages import Deployment
from rdi.store.streams.keys import Keys
from rdi.store.streams.requests import Fetch
from rdi.transform.events.passes import Mark
from rdi.transform.tables import Table
from tests.collector.postgres.surveying import pipeline_of

COLUMNS = "id", "n", "large"
LAYOUT = Layout({}, COLUMNS, (None,) * 3, ("id",))
CONNECTION = {"type": "postgresql", "host": "127.0.0.1", "database": "shop", "user": "u", "password": "p"}
KEYS = Keys("rdi")


class Crash(Exception):
    pass


@dataclass
class Transaction:
    table: str
    changes: list[Rows]
    effects: dict  # by key: the new row, or None
    stamp: int = 0


@dataclass
class Database:
    """A transaction is in the log before queries see it, and holds its rows' locks until they do."""

    world: "World"
    visible: dict = field(default_factory=dict)  # rows by table and key
    log: list = field(default_factory=list)
    hidden: dict = field(default_factory=dict)  # transactions by stamp
    shapes: Counter = field(default_factory=Counter)  # rises with each unlogged change
    unordered: set = field(default_factory=set)
    failures: dict = field(default_factory=dict)  # by table: what a read raises
    reads: list = field(default_factory=list)  # when, of which table, and how many rows
    most_rows: int = 10**9  # of a chunk
    seconds_a_read: float = 0.001

    def commit(self, transaction, is_hidden=False):
        transaction.stamp = len(self.log)
        self.log.append(transaction)
        self.hidden[transaction.stamp] = transaction
        if not is_hidden:
            self.reveal(transaction.stamp)

    def reveal(self, stamp):
        transaction = self.hidden.pop(stamp)
        rows = self.visible[transaction.table] | transaction.effects
        self.visible[transaction.table] = {key: row for key, row in rows.items() if row}

    def locked(self, table):
        return {key for each in self.hidden.values() if each.table == table for key in each.effects}

    def horizon(self):
        end, hidden = len(self.log), set(self.hidden)
        return lambda stamp: stamp < end and stamp not in hidden

    def has_reached(self, place):
        return self.world.position >= place

    def close(self):
        pass

    @contextmanager
    def read(self, table):
        if table in self.failures:
            raise self.failures[table]
        if any(stamp < self.world.first_position for stamp in self.hidden):
            raise NotYet("what an earlier cycle sent")
        yield Read(self, table)


class Read:
    def __init__(self, database, table):
        self.view = View(database.horizon(), len(database.log))
        self.is_ordered = table not in database.unordered
        self.cursor = None
        self._database, self._table = database, table
        self._rows = sorted(database.visible[table].values())

    def chunk(self, after, limit):
        rows = [row for row in self._rows if after is None or row[0] > int(after[0])]
        if self.is_ordered and len(rows) >= (limit := min(limit, self._database.most_rows)):
            rows = rows[:limit]
            self.cursor = (str(rows[-1][0]),)
        return self._pieces(rows)

    def fetch(self, columns, values):
        if columns == ("large",):
            raise NeedsPass
        return self._pieces([row for row in self._rows if (str(row[COLUMNS.index(*columns)]),) in values])

    def _pieces(self, rows):
        world, size = self._database.world, max(2, min(500, self._database.most_rows // 2))
        self._database.reads.append((world.now, self._table, len(rows)))
        world.now += self._database.seconds_a_read
        for part in (rows[at : at + size] for at in range(0, len(rows), size)):
            yield Piece(msgspec.json.encode(part), len(part), _decode)


def _decode(data):
    return Rows(LAYOUT, "r", msgspec.json.decode(data), None, [()], 0)


class Feed:
    """A batch is stored whole, or lost."""

    def __init__(self, world):
        self.status, self.notices, self.captured_nests = Collecting(), [], set()
        self.stored = world.stored
        self._world = world
        self._batch = []
        self._sent = Counter({table: world.appended[table] for table in world.appended})
        self._before = self._sent.copy()

    def remember(self, **fields):
        self._batch.append(lambda: self.stored.update(fields))

    def forget(self, name):
        self._batch.append(lambda: self.stored.pop(name, None))

    def send(self, *commands):
        self._batch += [partial(self._world.execute, *each) for each in commands]

    def add_rows(self, table, rows, reading=None):
        self._add(table, (rows, reading))

    def add_mark(self, table, mark):
        self._add(table, mark)

    def _add(self, table, entry):
        self._sent[table] += 1
        self._batch.append(lambda: self._world.append(table, entry))
        if self._world.random.random() < self._world.mishaps:
            self.flush()
            if self._world.random.random() < 0.1:
                raise Crash

    def sent(self, table):
        return self._sent[table] - self._before[table]

    def unwritten(self, table, since):
        world = self._world
        return None, world.appended[table] - len(world.streams[table]) >= self._before[table] + since

    def flush(self):
        for write in self._batch:
            write()
        self._batch = []

    settle = flush


class Processor:
    def __init__(self, world):
        self.target = defaultdict(dict)
        self.passes = []  # the table and the Pass of each that has ended
        self.history = []  # the table, the kind of entry and its count of rows
        self.swept = []  # table and key
        self.abandoned = []  # why each verification was
        self._world = world
        self._begun, self._runs, self._unseen = {}, {}, defaultdict(set)

    def take(self, table, entry):
        if isinstance(entry, Mark):
            self.history.append((table, entry.kind, 0))
            if entry.kind == "abandon":
                self.abandoned.append(entry.of.doubt)
            elif entry.kind != "gap":
                (self._begin if entry.kind == "begin" else self._end)(table, entry)
            return
        rows, label = entry
        self.history.append((table, label.mode if label else "change", len(rows.new or ())))
        if label and label.pass_id:
            self._runs[table] += 1
            assert (label.pass_id, label.number) == (self._begun[table].id, self._runs[table])
        if rows.op == "t":
            self.target[table].clear()
        for row in rows.old if rows.op == "d" else ():
            self.target[table].pop(row[0], None)
        for index, row in enumerate(rows.new or ()):
            self._write(table, rows.op, tuple(row), index in rows.unsent)

    def _write(self, table, op, row, lacks_large):
        self._unseen[table].discard(row[0])
        if not lacks_large:
            self.target[table][row[0]] = row
        elif op == "u" and row[0] in self.target[table]:
            self.target[table][row[0]] = (*row[:2], self.target[table][row[0]][2])
        else:
            self._world.ask(Fetch(f"pg.{table}", ("id",), ((str(row[0]),),)))

    def _begin(self, table, mark):
        self._begun[table], self._runs[table], self._unseen[table] = mark.of, 0, set(self.target[table])

    def _end(self, table, mark):
        assert (mark.of.id, mark.runs) == (self._begun.pop(table).id, self._runs[table])
        self.passes.append((table, mark.of))
        for key in self._unseen.pop(table) if mark.of.removes else ():
            if self.target[table].pop(key, None):
                self.swept.append((table, key))


class World:
    def __init__(self, monkeypatch, seed=0):
        self.random = random.Random(seed)
        self.now = 1000.0
        self.looks = 0  # at the catalogs, that the coordinator has asked for
        self.mishaps = 0  # the chance that a batch is full after an entry
        self.database, self.processor = Database(self), Processor(self)
        self.stored, self.conditions, self.asked = {"position": "0"}, {}, {}
        self.streams, self.appended = defaultdict(deque), Counter()
        self.findings, self.passes, self._queries, self._requests = [], None, deque(), 0
        self.configure()
        clock = SimpleNamespace(monotonic=lambda: self.now, time_ns=lambda: int(self.now * 1e9))
        for module in coordinator, courier, fetches, reading, requests, scheduler, table_pass, meter:
            monkeypatch.setattr(module, "time", clock)
        reader = SimpleNamespace(start=self._queries.append, close=self._queries.clear)
        monkeypatch.setattr(courier, "Reader", lambda driver, wake: reader)

    def configure(self, *jobs, advanced=None, recopies=True, captured=None, **source):
        """`captured` is what the survey makes of every table."""
        source = {"type": "cdc", "connection": CONNECTION, "advanced": {"source": advanced or {}}, **source}
        self.pipeline = pipeline_of({"pg": source}, jobs)
        self.deployment = Deployment("default", KEYS, None, self.pipeline, recopies=recopies)
        self.settings = Settings.of("default", "pg", self.pipeline.config.sources["pg"])
        types = {"id": "integer", "n": "numeric", "large": "text"}
        self.captured = {"key": ("id",), "column_types": types} | (captured or {})

    def create(self, table, rows):
        self.database.visible[table] = {key: (key, 0, "first") for key in range(rows)}

    def survey(self):
        blamed = {finding.table for finding in self.findings}
        tables = [
            Captured(0, *name.split("."), all_columns=COLUMNS, estimated_rows=len(rows), **self.captured)
            for name, rows in self.database.visible.items()
            if name not in blamed
        ]
        keyed = [each.keyed_as(Table("pg", "shop", each.schema, each.name)) for each in tables]
        return Survey(tables, self.findings, keyed)

    def start(self):
        """A new process: the open batch is lost."""
        if self.passes:
            self.passes.__exit__()
        self.feed, self.requests = Feed(self), Requests(KEYS.of_source("pg").requests)
        for entry, request in self.asked.items():
            self.requests.put(entry, request)
        context = Context(self.deployment, "pg", self.feed, self.requests)
        self.passes = Coordinator(
            context, self.settings, self.database, {"connector": "postgresql", "db": "shop"}
        )
        self.follow()
        self.passes.identify("server")
        self.position = self.first_position = int(self.stored["position"])
        self._goal = len(self.database.log)

    def follow(self):
        shapes = {table: str(self.database.shapes[table]) for table in self.database.visible}
        for table, shape in shapes.items():
            if self.passes.shape(table) not in (None, shape):
                self.passes.trigger(table, "its rows changed unlogged", at_once=self.random.random() < 0.5)
        self.followed = set(map(str, self.passes.follow(self.survey(), shapes)))

    def ask(self, request):
        self._requests += 1
        self.asked[str(self._requests)] = request
        if self.passes:
            self.requests.put(str(self._requests), request)

    def execute(self, command, key, *words):
        if command == "HSET":
            self.conditions[words[0]] = msgspec.json.decode(words[1])
        for word in words if command != "HSET" else ():
            (self.asked if command == "XDEL" else self.conditions).pop(word, None)

    def append(self, table, entry):
        self.streams[table].append(entry)
        self.appended[table] += 1

    def read_log(self, most=10**9):
        for transaction in self.database.log[self.position : self.position + most]:
            for rows in transaction.changes if transaction.table in self.followed else ():
                self.feed.add_rows(transaction.table, rows)
                self.passes.note(transaction.table, [transaction.stamp], rows)
            self.position += 1
            self.feed.remember(position=str(self.position))

    def step(self):
        if self.position >= self._goal:
            self.passes.caught_up()
        try:
            seconds = self.passes.step()
            if self.passes.needs_log_end:
                self.looks += 1
                self.follow()
                seconds = self.passes.take_log_end(len(self.database.log))
            return seconds
        except TablesChanged:
            self.feed.flush()
            self.start()
            return 0

    def query(self):
        if self._queries:
            reading.run(self._queries.popleft(), self.database, self.requests.bell.ring)

    def process(self, most=10**9):
        for table, stream in self.streams.items():
            for _ in range(min(most, len(stream))):
                self.processor.take(table, stream.popleft())

    def turn(self, processes=True):
        """Time passes only as far as the coordinator allows, so a wake-up that it forgets shows."""
        self.read_log()
        seconds = self.step()
        self.feed.flush()
        self.query()
        if processes:
            self.process()
        self.now += 1e-4 if self.requests.bell.has_rung else max(1e-4, seconds)

    def run(self, seconds, processes=True):
        end = self.now + seconds
        while self.now < end:
            self.turn(processes)

    def run_until(self, condition):
        end = self.now + 600
        while not condition():
            assert self.now < end, "it never happened"
            self.turn()

    def drain(self):
        self.turn()
        self.run_until(lambda: self.feed.status.caught_up and not self.asked)

    @property
    def is_in_step(self):
        return {table: rows for table, rows in self.processor.target.items() if rows} == {
            table: rows for table, rows in self.database.visible.items() if rows
        }
