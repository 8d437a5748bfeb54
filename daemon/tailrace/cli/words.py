"""Progress in plain words, for the terminal and for systemd."""

from tailrace.cli.progress import Progress
from tailrace.model.progress import Phase


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def table_states(progress: Progress) -> str:
    return ", ".join(f"{progress.states[p]:,} {p}" for p in Phase if progress.states[p])


def figures(progress: Progress) -> list[str]:
    """Rows, speed and time left during a load; then lag and changes."""
    status = progress.status
    running = status.state == "running"
    parts = []
    if progress.rows_left:
        parts.append(f"{progress.rows:,} of about {progress.rows + progress.rows_left:,} rows")
    elif progress.rows or progress.loading:
        parts.append(f"{counted(progress.rows, 'row')} loaded")
    if progress.loading and progress.rows_per_second is not None:
        parts.append(f"{progress.rows_per_second:,.0f} rows/s")
    if progress.seconds_left is not None:
        parts.append(f"ETA {duration(progress.seconds_left)}")
    if progress.changes or progress.states[Phase.STREAMING]:
        parts.append(f"{counted(progress.changes, 'change')} applied")
        if progress.changes_per_second is not None:
            parts.append(f"{progress.changes_per_second:,.0f} changes/s")
        if running and status.lag_seconds is not None:
            parts.append(f"lag {duration(status.lag_seconds)}")
    if running and status.spilled_bytes:
        parts.append(f"{status.spilled_bytes / 1e6:,.1f} MB spilled")
    return parts


def one_line(progress: Progress) -> str:
    status = progress.status
    suspended = progress.states[Phase.SUSPENDED]
    parts = [status.error] if status.error else figures(progress)
    parts += [f"{counted(suspended, 'table')} suspended"] if suspended else []
    return f"{status.phase}: {', '.join(parts)}" if parts else status.phase


def complaint(message: str, hint: str, kind: str = "error") -> str:
    return f"{kind}: {message}\n  fix: {hint}" if hint else f"{kind}: {message}"
