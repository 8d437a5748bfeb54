"""Waits with a deadline."""

import time


def wait_until(condition, timeout=60, what=None, interval=0.05):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}")
        time.sleep(interval)
    return value
