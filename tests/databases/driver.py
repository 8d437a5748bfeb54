"""Calls a database target as the pipeline would, so that a test chooses every step."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

from tailrace.config.load import load_task
from tailrace.mapping.values import ValueMapper
from tailrace.model.progress import Claim, Segment, TableState
from tailrace.model.target import Preparation, Step
from tailrace.pipeline.ends import endpoints


class Driver:
    def __init__(self, task, tracker):
        self.task, self.tracker, self.claims = task, tracker, {}
        self._runner, self._stack = asyncio.Runner(), AsyncExitStack()
        self.run = self._runner.run
        self.restart()

    def restart(self):
        """As a new process would. Returns the records."""
        self.run(self._stack.aclose())
        self.task.configure()
        ends = endpoints(load_task(str(self.task.file)))
        task, self.source, self.target = self.run(self._stack.enter_async_context(ends))
        self._values = ValueMapper(self.target.traits, task.tailrace)
        self.run(self.source.open())
        self.run(self.target.open())
        foreseen = self.run(self.target.read_records())
        assert foreseen == self.run(self.target.acquire("owner"))
        return foreseen

    def close(self):
        self.run(self._stack.aclose())
        self._runner.close()

    def state(self, schema, **fields):
        return TableState(schema, claim=self.claims.get(schema.name.table, Claim.TABLE), **fields)

    def describe(self, table, **fields):
        return self.state(self.tracker.catalog.describe(table), **fields)

    def fill(self, table, preparation=Preparation.CREATE):
        async def batches():
            async for rows in self.source.read(table.schema, Segment(1)):
                yield self._values.map(table.schema, rows)[0]

        self.run(self.target.prepare(table, preparation))
        self.run(self.target.load(table, Segment(1), batches(), dict))
        self.run(self.target.finish_load(table))

    def load(self, name):
        table = self.describe(name)
        self.fill(table, Preparation.CREATE if table.claim is Claim.TABLE else Preparation.KEEP)
        self.run(self.target.finish_catch_up(table))

    def reload(self, name):
        table = self.describe(name, staged=True)
        self.fill(table)
        self.run(self.target.promote([table], {}))
        self.run(self.target.finish_catch_up(replace(table, staged=False)))

    def set_up(self, *statements):
        """Run statements on the source, and load every table."""
        for sql in statements:
            self.tracker.run(sql)
        for name in self.tracker.tables:
            self.load(name)

    def steps(self, alterations):
        return [Step(self.state(each.before), each) for each in alterations if each.before]

    def alter(self, sql):
        self.repeat(self.tracker.run(sql))

    def repeat(self, alterations):
        self.run(self.target.alter(self.steps(alterations), {}))
        for schema in self.tracker.tables.values():
            if any(each.after == schema for each in alterations):
                self.run(self.target.finish_catch_up(self.state(schema)))


def leftovers(target):
    """Staging tables and the like."""
    found = target.sql(
        "SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'tailrace%'"
    )
    return {name for (name,) in found} - {"tailrace_epochs", "tailrace_records"}
