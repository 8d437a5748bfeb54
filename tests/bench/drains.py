"""Draining the sysbench backlog into each kind of target."""

from tests.bench.case import Case, change_rate, faster, medians
from tests.bench.copies import Copy


class Drain(Case):
    """The target is a ratio to apitap's speed, or else a rate in changes a second."""

    def __init__(self, kind, apitap=None, rate=None):
        self.name = f"cdc-{kind}"
        self.kind, self.times, self.rate = kind, apitap, rate
        self.copies = []

    def prepare(self, bench):
        for tool in bench.tools * bench.repeats:
            if tool == "tailrace" or (tool == "apitap" and self.times):
                copy = Copy(bench, tool, self.kind, bench.backlog.source)
                with bench.attempt(tool):
                    copy.run()
                    if self.kind == "postgres":
                        copy.target.sql("VACUUM ANALYZE")
                    self.copies.append(copy)

    def measure(self, bench):
        backlog = bench.backlog.generate()
        runs = {}
        for copy in self.copies:
            with bench.attempt(copy.tool):
                run = copy.measure(backlog.checksums)
                runs.setdefault(copy.tool, []).append(run)
        runs = medians(runs)
        if self.times:
            yield faster(runs, "apitap", self.times)
        else:
            seconds = runs["tailrace"].seconds if "tailrace" in runs else None
            yield change_rate(backlog.changes, seconds, self.rate)


CASES = [Drain("postgres", apitap=2), Drain("parquet", rate=500_000), Drain("mysql", apitap=1.5)]
