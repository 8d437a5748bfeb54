"""`meter.py REPORT COMMAND...` runs the command and writes what it cost to REPORT.

Linux counts a parent's resident memory into its child's peak, so the parent has to be small.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    report, *command = sys.argv[1:]
    started = time.perf_counter()
    code = subprocess.call(command)
    wall = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = {
        "wall": wall,
        "cpu": usage.ru_utime + usage.ru_stime,
        "peak_megabytes": usage.ru_maxrss * 1024 / 1e6,
    }
    Path(report).write_text(json.dumps(cost))
    sys.exit(code)
