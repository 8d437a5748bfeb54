"""Run Tailrace beside other tools on the same data, and say which targets are met."""

import argparse
import importlib
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import psutil

from tests.bench.bench import TOOLS, Bench
from tests.support.accounts import isolate_aws
from tests.support.process import exit_on_sigterm


def find_cases():
    """Each module in this folder may list some in CASES."""
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = [importlib.import_module(f"tests.bench.{n}") for n in names if n != "__main__"]
    return {case.name: case for module in modules for case in getattr(module, "CASES", [])}


def is_chosen(name, words):
    return not words or any(f"{name}-".startswith(f"{word}-") for word in words)


def parse_arguments(cases):
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help=f"or their first words; default: all of {', '.join(cases)}"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies every row count")
    parser.add_argument("--repeats", type=int, default=3, help="the median of these runs counts")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the seeded source here")
    parser.add_argument(
        "--tools",
        type=lambda text: text.split(","),
        default=TOOLS,
        help=f"default: {','.join(TOOLS)}",
    )
    arguments = parser.parse_args()
    idle = {word for word in arguments.cases if not any(is_chosen(name, [word]) for name in cases)}
    if unknown := idle | set(arguments.tools) - set(TOOLS):
        parser.error(f"unknown: {', '.join(sorted(unknown))}; --help lists the cases and tools")
    if arguments.scale <= 0:
        parser.error("--scale must be above 0")
    return arguments


def main():
    known = find_cases()
    arguments = parse_arguments(known)
    cases = [case for name, case in known.items() if is_chosen(name, arguments.cases)]
    isolate_aws()
    exit_on_sigterm()
    sys.stdout.reconfigure(line_buffering=True)
    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, scale {arguments.scale:g}")
    if "tailrace" in arguments.tools:
        subprocess.run([sys.executable, "-m", "tailrace.wire.warm"], check=True)

    verdicts = []
    with Bench(arguments.scale, arguments.keep, arguments.tools, arguments.repeats) as bench:
        for case in cases:
            case.prepare(bench)
        for case in cases:
            print(f"\n{case.name}")
            for verdict in case.measure(bench):
                print(f"  {verdict}")
                verdicts.append((case.name, verdict))

    print("\nTargets" if arguments.scale == 1 else "\nTargets (they are set for scale 1)")
    for name, verdict in verdicts:
        print(f"  {name:<26}{verdict}")
    return 1 if bench.failures or any(verdict.met is False for _, verdict in verdicts) else 0


if __name__ == "__main__":
    sys.exit(main())
