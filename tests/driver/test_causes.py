"""What a job is told of a real kill for memory and a real hang."""

import pytest

from driver.node import ADDRESSES, Runner

pytestmark = pytest.mark.guest


@pytest.fixture(scope="module")
def runner(booted):
    runner = Runner(booted, "a")
    booted.run(f"runner-health enroll {runner.directory}")
    booted.run(f"systemctl -q start {runner.unit}")
    booted.until(lambda report: report.runner("a")["state"] == "idle")
    return runner


def warning_of(runner, name):
    result = runner.result(name)
    warnings = [note["message"] for note in result["annotations"]
                if note.get("title") == "Runner node warning"]
    assert result["result"] == "failed" and len(warnings) == 1, runner.job_log(name)
    return warnings[0]


def test_job_that_exceeds_its_runners_limit_is_told_that_the_memory_was_its_own(guest, runner):
    runner.queue("greedy", "echo 1000 >/proc/$$/oom_score_adj; touch /tmp/greedy; "
                           "until [ -e /tmp/limited ]; do sleep 1; done; exec tail /dev/zero")
    guest.await_success("test -e /tmp/greedy")
    used = int(guest.run(f"systemctl show -P MemoryCurrent {runner.unit}"))
    limit = f"systemctl set-property --runtime {runner.unit} MemorySwapMax=0 MemoryMax="
    guest.run(f"{limit}{used + (100 << 20)}; touch /tmp/limited")
    warning = warning_of(runner, "greedy")
    guest.run(f"{limit}infinity")

    assert warning.startswith("The likely cause is the job's own")
    assert "the runner ran out of memory at the limit that its operator set" in warning
    assert "(tail); this job held" in warning
    assert "during the failing step: the runner ran out" in runner.job_log("greedy")


def test_hang_may_be_the_node_or_the_change(guest, runner):
    guest.fault(0, "stuck")
    runner.queue("hangs", "echo $$ >/tmp/hangs; exec use-gpu")
    # The driver notices at its next preemption, which is when the process ends if not before.
    guest.wait_for(lambda: guest.has_stuck_queue(0) or guest.count_in_kernel_log("GPU reset begin"))
    guest.run("kill $(cat /tmp/hangs)", check=False)

    warning = warning_of(runner, "hangs")
    assert "The cause may be the node or the change" in warning
    assert f"GPU {ADDRESSES[0]} hung" in warning
