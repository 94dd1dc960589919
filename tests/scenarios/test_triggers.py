"""What the system tells of is seen with no round, and no job."""

import pytest

from support import sudden
from support.waiting import wait_until

pytestmark = pytest.mark.root


@pytest.mark.parametrize("fault", sudden.FAULTS)
def test_idle_runner_goes_out_with_no_round(rig, fault):
    runner, engine = sudden.set_scene(rig, "1h")
    fault(rig, runner, engine)
    wait_until(lambda: runner.listener.poll() is not None, explain=lambda: rig.status().troubles())
    assert rig.status().findings(sudden.FAULTS[fault], "fail")


def test_last_of_a_flood_of_changes_is_seen(rig):
    runner, _ = sudden.set_scene(rig, "1h")
    for number in range(2000):
        runner.set_env(RUNNER_HEALTH_GPU_ARCH="gfx942", COUNT=number)
    runner.set_env(RUNNER_HEALTH_GPU_ARCH="gfx90a")
    rig.until_finding("gpu.inventory", "fail")
