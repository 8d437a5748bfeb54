"""Rounds of kills and faults, on each source and target in turn."""

import math
import shutil
import tempfile
import time
import traceback
from pathlib import Path

from tests.chaos.round import Round, Tally

_STEPS_IN_A_ROUND = 30


def campaign(rig, kills, faults, seed, sources, targets):
    """Prints a summary in Markdown, and returns whether every round passed."""
    tally, started, failed = Tally(), time.monotonic(), 0
    rounds = len(targets) * math.ceil((kills + faults) / _STEPS_IN_A_ROUND / len(targets))
    for number in range(rounds):
        share = [(total + number) // rounds for total in (kills, faults)]
        lap, turn = divmod(number, len(targets))
        kinds = sources[(lap + turn) % len(sources)], targets[turn]
        folder = Path(tempfile.mkdtemp(prefix="tailrace-chaos-"))
        options = "--sources {} --targets {} --kills {} --faults {}".format(*kinds, *share)
        options += f" --seed {seed + number}"
        print(f"round {number + 1} of {rounds}: {options}", flush=True)
        try:
            with rig.ends(*kinds) as ends:
                Round(*ends, folder, seed + number, tally).run(*share)
        except Exception:
            failed += 1
            traceback.print_exc()
            print(f"FAILED. The task's log is in {folder}. To replay it:")
            print(f"python -m tests.chaos campaign {options}", flush=True)
        else:
            shutil.rmtree(folder)
    print(
        f"\nSeed {seed}: {tally.kills.total():,} kills and {tally.faults.total():,} other faults in"
        f" {rounds} rounds, of which {failed} failed. It took {time.monotonic() - started:.0f} s."
    )
    tables = {
        "Kills, by target": tally.kills,
        "Kills, by what was under way (several may be)": tally.phases,
        "Other faults": tally.faults,
        "Work": tally.work,
    }
    for title, counts in tables.items():
        print(f"\n| {title} | Count |\n|---|--:|")
        for name, count in counts.most_common():
            print(f"| {name} | {count:,} |")
    return not failed
