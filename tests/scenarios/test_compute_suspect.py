"""The built-in test of a runner that keeps failing its jobs."""

import pytest

from support import rocr

pytestmark = pytest.mark.rocr


def test_suspect_is_tested_after_its_job_though_other_runners_are_not(rig):
    node = rig.simulate(count=2)
    driver = rocr.install(rig)
    rig.configure("[compute]\nafter_job = no")
    failing, passing = (rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(number)).start()
                        for number, name in enumerate("ab"))
    rig.start_daemon()
    rocr.run_test(rig, expect=0)
    driver.faults[0] = driver.faults[1] = "wrong"
    n_sessions = len(driver.sessions)

    passing.begin_job().admit().succeed().finish()
    for run in range(1, 5):
        rig.until_records("--type", "job", count=run)
        assert len(driver.sessions) == n_sessions
        failing.begin_job(GITHUB_RUN_ID=run).admit().fail().finish()
    rig.until_finding("gpu.compute", "fail", node.gpus[0].address)
    assert rig.status().verdicts() == {"a": "unhealthy", "b": "healthy"}
