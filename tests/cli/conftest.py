import os
import subprocess

import pytest

from tests.support.task import TAILRACE


@pytest.fixture
def tailrace(tmp_path):
    """Runs the command line in an empty folder, which also holds its default state."""

    def run(*arguments, expect=0, **environment):
        done = subprocess.run(
            [*TAILRACE, *map(str, arguments)],
            env=os.environ | {"XDG_STATE_HOME": str(tmp_path / "xdg")} | environment,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def items(source):
    source.sql("CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(20))")
    source.insert("items", [(number, f"item {number}") for number in range(50)])
    return f"{source.name}.items"
