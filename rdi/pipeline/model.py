"""A whole pipeline."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from pydantic import Field

from rdi.errors import ConfigurationError
from rdi.pipeline.base import Model
from rdi.pipeline.config import Config
from rdi.pipeline.jobs import Job, Lookup


class Pipeline(Model):
    config: Config
    jobs: list[Job] = Field(default_factory=list)

    @property
    def has_lookups(self) -> bool:
        return any(isinstance(block, Lookup) for job in self.jobs for block in job.transform)

    def job_for(
        self, server_names: Sequence[str], db: str | None, schema: str | None, table: str
    ) -> Job | None:
        """The table's own job, else the default job, else None."""
        matching = [
            job for job in self._candidates(table) if job.source.matches(server_names, db, schema, table)
        ]
        chosen = [job for job in matching if not job.source.is_default] or matching
        if len(chosen) > 1:
            raise ConfigurationError(
                f"{chosen[0].file} and {chosen[1].file} both select the table {table!r}; "
                "narrow the `source` of one, or make them one job with several outputs"
            )
        return chosen[0] if chosen else None

    def _candidates(self, table: str) -> list[Job]:
        """Asking every job about every table would take seconds with hundreds of both."""
        if not table.isascii():
            return self.jobs
        places = self._places_by_table
        return [self.jobs[place] for place in sorted(places.get(table.lower(), []) + places.get(None, []))]

    @cached_property
    def _places_by_table(self) -> dict[str | None, list[int]]:
        """Under None are the jobs that may select any table."""
        places: dict[str | None, list[int]] = defaultdict(list)
        for place, job in enumerate(self.jobs):
            tables: Collection[str | None] = job.source.plain_tables() or [None]
            for table in tables:
                places[table].append(place)
        return places
