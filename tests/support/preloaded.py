"""What the parent of forked commands imports once. It connects to nothing."""

import gc
import importlib
import pkgutil

from tailrace.cli import process

process.prepare()

import tailrace  # noqa: E402
from tailrace.wire.warm import warm  # noqa: E402

for module in pkgutil.walk_packages(tailrace.__path__, "tailrace."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
warm()
gc.freeze()
