"""`python -m tailrace.wire.warm` compiles every kernel, so that a task's first run need not."""

import importlib
import pkgutil

from tailrace import wire
from tailrace.wire.kernel import compilers


def warm() -> None:
    for module in pkgutil.iter_modules(wire.__path__, f"{wire.__name__}."):
        importlib.import_module(module.name)
    for compile_kernel in compilers:
        compile_kernel()


if __name__ == "__main__":
    warm()
