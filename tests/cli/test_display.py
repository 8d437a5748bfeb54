import io

import pytest
from rich.cells import cell_len
from rich.console import Console

from tailrace.cli.display import Picture
from tailrace.model.status import Status, TableStatus
from tailrace.observe.progress import Progress


def running(*tables, phase="loading", **fields):
    return Status("shop", "running", phase, "mysql://a", "file:///b", tables=list(tables), **fields)


def drawn(status, width=100, height=24, max_height=None):
    console = Console(file=io.StringIO(), width=width, height=height, color_system=None)
    console.print(Picture(Progress.of(status), max_height))
    return console.file.getvalue()


@pytest.mark.parametrize(("width", "height"), [(120, 50), (60, 24), (36, 14)])
def test_a_thousand_tables_fit_and_the_urgent_ones_show(width, height):
    tables = [TableStatus("s", f"顧客_{n}" * 9, "streaming", 10**9) for n in range(998)]
    tables.append(TableStatus("s", "busy", "loading", 50, 100))
    tables.append(TableStatus("s", "bad", "suspended", error="no good\n" * 50))
    text = drawn(running(*tables), width, height, max_height=20)
    lines = text.splitlines()
    assert len(lines) <= min(height - 1, 20)
    assert max(map(cell_len, lines)) <= width
    assert any("s.busy" in line and "50%" in line for line in lines)
    assert "s.bad: no good" in text
    assert " more" in text


def test_names_and_errors_are_text():
    table = TableStatus("[red]s", "[/t]:smile:", "suspended", error="[bold]no\x1b[2J")
    text = drawn(running(table, phase="retrying", error="[/oops]"))
    assert r"[red]s.[/t]:smile:: [bold]no\x1b[2J" in text
    assert "[/oops]" in text
