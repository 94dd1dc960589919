"""Each limit in docs/limits.md and docs/api.md, at its value and just past it."""

import pytest

MEMORY_CAP = 512 << 20


@pytest.fixture(autouse=True)
def capped(rig):
    """For each of our processes. The rig's waits are the cap on time."""
    rig.prefix = ["prlimit", f"--data={MEMORY_CAP}"]


@pytest.fixture(params=[0, 1], ids=["at", "past"])
def past(request):
    return request.param
