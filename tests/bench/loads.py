"""Full loads of the narrow and the mixed table."""

import sys
from pathlib import Path

from tests.bench.case import Case, Verdict, faster, medians, memory_under, near_floor
from tests.bench.copies import Copy, with_rules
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
        yield near_floor(runs)
        yield memory_under(runs, 400)


class Validation(Case):
    name = "validate-mixed-postgres"

    def measure(self, bench):
        source, checksum = bench.seeded(MIXED)
        copy = Copy(bench, "tailrace", "postgres", source, MIXED)
        with copy.target, bench.attempt("tailrace"):
            load = copy.measure({MIXED.table: checksum})
            run = medians({"": [copy.run("validate") for _ in range(bench.repeats)]})[""]
            print(f"  {'validate':<12}{run}")
            ratio = load.seconds / run.wall
            yield Verdict("at least half the load's speed", f"{ratio:.2f}x", ratio >= 0.5)


class Rules(Case):
    name = "rules-mixed-postgres"

    def measure(self, bench):
        source, checksum = bench.seeded(MIXED)
        runs = {}
        for label in ["plain", "with rules"] * bench.repeats:
            copy = Copy(bench, "tailrace", "postgres", source, MIXED)
            if label != "plain":
                with_rules(copy, MIXED.table, "customer")
            with copy.target, bench.attempt("tailrace"):
                runs.setdefault(label, []).append(copy.measure({MIXED.table: checksum}, label))
        if len(runs := medians(runs)) == 2:
            ratio = runs["plain"].seconds / runs["with rules"].seconds
            yield Verdict("at least 80% of the plain speed", f"{ratio:.0%}", ratio >= 0.8)


class Interpreter(Case):
    """How much of a load's CPU time could not move to further cores."""

    name = "gil-mixed-postgres"
    RATE = 200

    def measure(self, bench):
        source, _ = bench.seeded(MIXED)
        samples = bench.folder / "samples.txt"
        spy = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking"]
        spy += ["--rate", str(self.RATE), "--format", "raw", "--output", samples, "--"]
        copies = [Copy(bench, "tailrace", "postgres", source, MIXED) for _ in range(2)]
        with copies[0].target, copies[1].target, bench.attempt("tailrace"):
            cpu = copies[0].run().cpu
            copies[1].run(prefix=spy)
            stacks = [line.rpartition(" ") for line in samples.read_text().splitlines()]
            held = sum(int(n) for stack, _, n in stacks if "importlib" not in stack) / self.RATE
            found = f"{held:.1f} s of {cpu:.1f} s"
            yield Verdict("the GIL is held for under 20% of CPU", found, held < cpu / 5)


CASES = [
    *(Load(data, kind, apitap=2) for kind in ("postgres", "mysql") for data in (NARROW, MIXED)),
    *(Load(data, "parquet", apitap=2, connectorx=2) for data in (NARROW, MIXED)),
    *(Load(data, "csv", connectorx=2) for data in (NARROW, MIXED)),
    Validation(),
    Rules(),
    Interpreter(),
]
