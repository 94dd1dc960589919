"""The built-in test on a GPU for which it has no machine code."""

import pytest

from sim.node import GIB
from support import rocr
from support.rocr import run_test, results

pytestmark = pytest.mark.rocr


def test_refused_queue_counts_only_once_a_queue_has_been_made(rig):
    rig.simulate("radeon", 1)
    driver = rocr.install(rig)
    rig.start_daemon()
    driver.faults[0] = "noqueue"
    assert results(run_test(rig, expect=1)) == ["refused"]
    assert not rig.status().findings("gpu.compute", "fail")

    del driver.faults[0]
    message = run_test(rig, "--deep", expect=0)["gpus"][0]["message"]
    assert "made a queue, but computed nothing: the test has no code for gfx1201" in message
    assert not any(session.seeds for session in driver.sessions)

    driver.faults[0] = "noqueue"
    assert results(run_test(rig, expect=1)) == ["refused"]
    rig.until_finding("gpu.compute", "fail")


def test_queue_alone_does_not_end_a_hang(rig):
    gpu = rig.simulate("radeon", 1).gpus[0]
    rocr.install(rig)
    rig.start_daemon()
    gpu.hold(1, 4 * GIB, has_queue=False)
    gpu.log("qcm fence wait loop timeout expired", after=5, level=3)
    rig.until_finding("gpu.kernel", "fail")
    rig.node.log("eth0: link up", after=70)
    rig.until(lambda report: "come to rest" in report.finding("gpu.kernel", "fail")["message"])
    run_test(rig, expect=0)
    assert rig.status().finding("gpu.kernel", "fail")["message"].startswith("a GPU has hung")
