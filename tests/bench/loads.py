"""Full loads of the narrow and the mixed table."""

from tests.bench.case import Case, faster, medians, memory_under
from tests.bench.copies import Copy
from tests.bench.datasets import MIXED, NARROW


class Load(Case):
    """`ratios` says, by peer, how many times as fast Tailrace is meant to be."""

    def __init__(self, dataset, kind, **ratios):
        self.name = f"load-{dataset.table}-{kind}"
        self.dataset, self.kind, self.ratios = dataset, kind, ratios

    def measure(self, bench):
        source, checksum = bench.seeded(self.dataset)
        runs = {}
        for tool in bench.tools * bench.repeats:
            if tool in ("tailrace", *self.ratios):
                copy = Copy(bench, tool, self.kind, source, self.dataset)
                with copy.target, bench.attempt(tool):
                    run = copy.measure({self.dataset.table: checksum})
                    runs.setdefault(tool, []).append(run)
        runs = medians(runs)
        for peer, times in self.ratios.items():
            yield faster(runs, peer, times)
        yield memory_under(runs, 400)


CASES = [
    Load(NARROW, "postgres", apitap=1),
    Load(MIXED, "postgres", apitap=1),
    Load(NARROW, "parquet", apitap=1.5, connectorx=1.5),
    Load(MIXED, "parquet", apitap=1, connectorx=1),
    Load(NARROW, "mysql", apitap=1),
    Load(MIXED, "mysql", apitap=1),
]
