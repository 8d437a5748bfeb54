"""Draining the sysbench backlog into each kind of target."""

from tests.bench.case import Case, change_rate, faster, medians, near_floor
from tests.bench.copies import Copy
from tests.bench.rivals import Debezium, Replica

RIVALS = {"debezium": Debezium, "replica": Replica}


class Drain(Case):
    """`ratios` says, by peer, how many times as fast Tailrace is meant to be."""

    def __init__(self, kind, rate=None, **ratios):
        self.name = f"cdc-{kind}"
        self.kind, self.rate, self.ratios = kind, rate, ratios
        self.copies = []

    def prepare(self, bench):
        for tool in bench.tools * bench.repeats:
            if tool not in ("tailrace", *self.ratios):
                continue
            with bench.attempt(tool):
                if tool in RIVALS:
                    self.copies.append(RIVALS[tool](bench))
                    continue
                copy = Copy(bench, tool, self.kind, bench.backlog.source)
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
        for peer, times in self.ratios.items():
            yield faster(runs, peer, times)
        yield near_floor(runs)
        if self.rate:
            seconds = runs["tailrace"].seconds if "tailrace" in runs else None
            yield change_rate(backlog.changes, seconds, self.rate)


CASES = [
    Drain("postgres", apitap=3),
    Drain("parquet", rate=500_000, debezium=10),
    Drain("mysql", apitap=2, replica=1),
]
