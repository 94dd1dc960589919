import time


def wait_until(condition, timeout=20, explain=None, pace=0.01):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"not within {timeout} s{f': {explain()}' if explain else ''}")
        time.sleep(pace)
    return value
