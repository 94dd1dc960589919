"""The socket's limits. A job that passes them gets a refusal, and nobody else does."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.rig import SOURCE
from support.waiting import wait_until

# A caller that is short of CPU cannot outrun a limit on its rate or on its idle time.
pytestmark = [pytest.mark.usefixtures("alone"), pytest.mark.xdist_group("limits")]


@pytest.fixture
def jobs(rig, node):
    """Two, of runners that share a user."""
    runners = [rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(number)).start()
               for number, name in enumerate("ab")]
    rig.start_daemon()
    return [runner.begin_job() for runner in runners]


def call(job, how, argument):
    return job.begin(f"{sys.executable} {SOURCE}/tests/sim/caller.py {how} {argument}")


@pytest.mark.parametrize("how", ["connections", "keep-alive"])
def test_rate_is_limited_for_each_job(rig, jobs, how):
    answered, status, text = json.loads(call(jobs[0], how, "/healthz")().output)
    assert answered >= 1000 and status == 429 and "100 a second" in text
    assert "runner b is healthy" in jobs[1].started().output and rig.answers()


def test_callers_take_turns(rig, jobs):
    rig.daemon.send_signal(signal.SIGSTOP)
    calls = []
    for job, reason in zip(jobs, ("a" * 25, "b")):
        calls.append(call(job, "queue", reason))
        wait_until(lambda: calls[-1].output.exists() and calls[-1].output.read_text())
    rig.daemon.send_signal(signal.SIGCONT)
    assert [json.loads(finish().output) for finish in calls] == [[200] * 25, [200]]
    order = [line[-1] for line in rig.log.read_text().splitlines() if "is ignored" in line]
    assert order.index("b") < 5


def test_flood_costs_its_own_job_no_hook(rig, jobs):
    call(jobs[0], "connections", "/healthz")()
    jobs[0].spawn(command=f"{sys.executable} {SOURCE}/tests/sim/caller.py flood 'GET /healthz'",
                  name=Path(sys.executable).name)
    for _ in range(5):
        assert "runner a is healthy" in jobs[0].started().output


@pytest.mark.root
def test_flood_by_the_runners_user_opens_no_gate(rig, node):
    rig.add_runner()
    rig.start_daemon()
    rig.cli("hold", "a", expect=0)
    script = shutil.copy(SOURCE / "tests/sim/caller.py", rig.folder)
    as_user = {"user": 4200, "env": rig.environment, "stdout": subprocess.DEVNULL}
    subprocess.run([sys.executable, script, "connections", "/healthz"], check=True, **as_user)
    rig.spawn(sys.executable, script, "flood", "GET /healthz", **as_user)
    for _ in range(5):
        assert subprocess.call([rig.bin / "runner-health-hook", "wait", "--gate"], **as_user) == 1


def test_job_that_holds_hooks_open_takes_no_other_jobs_room(rig, node, jobs):
    rig.configure("[job]\nwait = 10min")
    rig.reload()
    node.gpus[0].render_node().unlink()
    rig.until_verdict("unhealthy")
    assert json.loads(call(jobs[0], "hold-open", 300)().output) == {"waiting": 32, "429": 268}
    assert "runner b is healthy" in jobs[1].started().output


def test_answers_that_are_not_read_take_bounded_memory(rig, jobs):
    record = {"version": 1, "type": "job", "time": "2026-01-01T00:00:00Z", "cause": "x" * 1000}
    (rig.state_dir / "history.jsonl").write_text(f"{json.dumps(record)}\n" * 10000)
    assert json.loads(call(jobs[0], "unread", "/v1/history?limit=10000")().output) == [
        200, 200, 200, 429, 429]
    assert len(rig.history("--limit", "10000")["records"]) == 10000
