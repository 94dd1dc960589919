"""The daemon's socket, log and commands, and probes that never return."""

import json
import os
import pty
import re
import socket
import subprocess
from pathlib import Path

import pytest

from sim.node import GIB
from support.waiting import wait_until


def test_healthz_follows_each_runners_verdict(rig, node):
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="0")
    rig.add_runner("b", ROCR_VISIBLE_DEVICES="1")
    rig.start_daemon()
    routes = "/healthz", "/healthz?runner=a", "/healthz?runner=b", "/healthz?runner=c"
    assert [rig.request("GET", route)[0] for route in routes] == [200, 200, 200, 404]
    node.gpus[0].render_node().unlink()
    rig.until_verdict("unhealthy")
    assert [rig.request("GET", route)[0] for route in routes] == [503, 503, 200, 404]
    assert [rig.cli("status", *name).returncode for name in ([], ["a"], ["b"], ["c"])] == [
        1, 1, 0, 2]


def test_report_has_the_promised_fields(rig, node):
    rig.add_runner()
    for report in rig.start_daemon(), rig.check(), json.loads(rig.cli("status", "--json").stdout):
        assert (report["version"], report["verdict"]) == (1, "healthy")
        assert {"address", "arch", "product", "render_minors"} <= set(report["gpus"][0])
        assert {"name", "verdict", "held", "gpus", "env"} <= set(report["runners"][0])
        assert all({"check", "status", "subject", "runners", "latched", "message", "advice"} <=
                   set(finding) for finding in report["findings"])


@pytest.mark.parametrize("method, route, body, status", [
    ("GET", "/nothing", None, 404), ("GET", "/v1/jobs/started", None, 405),
    ("POST", "/v1/jobs/started", "{", 400), ("POST", "/v1/jobs/started", "[]", 400),
    ("POST", "/v1/jobs/started", b'{"a": "\xff"}', 400), ("POST", "/v1/hold", {"runner": 7}, 400),
    ("POST", "/v1/jobs/started", " " * 20000, 413), ("POST", "/v1/ignore", {}, 400),
    ("POST", "/v1/clear", {"check": "nothing"}, 404)], ids=range(9))
def test_malformed_request_gets_an_error(rig, node, method, route, body, status):
    rig.start_daemon()
    code, reply = rig.request(method, route, body)
    assert code == status and reply["error"]
    assert not rig.status()["held"]


def test_garbage_and_idle_connections_starve_no_hook(rig, node):
    runner = rig.add_runner().start()
    rig.start_daemon()
    for number in range(400):
        client = rig.cleanups.enter_context(socket.socket(socket.AF_UNIX))
        client.connect(str(rig.socket))
        client.sendall([b"", b"POST /v1/", b"\0\xff\r\n\r\n", b"GET /" + b"a" * 20000][number % 4])
    assert "runner a is healthy" in runner.begin_job().started().output


def test_abandoned_waits_starve_no_hook(rig, node):
    rig.leave_listeners_running()
    runner = rig.add_runner().start()
    rig.start_daemon()
    node.unload_driver()
    rig.until_verdict("unhealthy")
    for _ in range(400):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(rig.socket))
            client.sendall(b"POST /v1/wait HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n")
    assert runner.begin_job().started().status == 1


def test_only_changes_are_logged(rig, node):
    rig.leave_listeners_running()
    rig.add_runner().start()
    rig.start_daemon()
    for gibibytes in 50, 60, 70:
        node.gpus[0].leak(gibibytes * GIB)
        rig.until(lambda report: any(f"{gibibytes} GiB of" in finding["message"]
                                     for finding in report.findings(status="fail")))
    node.gpus[0].leak(0)
    rig.until_verdict("healthy")
    rig.stop_daemon()
    assert [line.split(": ")[1] for line in rig.log.read_text().splitlines()] == [
        "the node is healthy", "runner a is healthy",
        "gpu.memory fail", "the node is unhealthy", "runner a is unhealthy",
        "gpu.memory ok", "the node is healthy", "runner a is healthy"]


def test_second_daemon_leaves_the_first_alone(rig, node):
    rig.start_daemon()
    for path, state in (rig.socket, "other"), (rig.folder / "other.sock", "state"):
        result = subprocess.run([rig.bin / "runner-healthd", "--config", rig.config, "--socket",
                                 path, "--state-dir", rig.folder / state], capture_output=True)
        assert result.returncode == 3 and b"another daemon" in result.stderr
    assert rig.answers()


def test_status_is_coloured_only_on_a_terminal(rig, node):
    rig.start_daemon()
    assert "\x1b" not in rig.cli("status", expect=0).stdout
    ours, theirs = pty.openpty()
    subprocess.run(rig.command("status"), env=rig.environment, stdout=theirs, check=True)
    assert b"\x1b[32mhealthy" in os.read(ours, 4096)


def test_watch_follows_the_verdict(rig, node):
    rig.start_daemon()
    watch = rig.spawn(*rig.command("status", "--watch", "--json"), env=rig.environment,
                      stdout=subprocess.PIPE)
    assert json.loads(watch.stdout.readline())["verdict"] == "healthy"
    node.unload_driver()
    wait_until(lambda: json.loads(watch.stdout.readline())["verdict"] == "unhealthy")


def test_usage(rig):
    assert "does not answer" in rig.cli("status", expect=3).stderr
    assert 'did you mean "status"' in rig.cli("stats", expect=2).stderr
    assert "does not take --watch" in rig.cli("check", "--watch", expect=2).stderr
    assert "empty" in rig.cli("hold", "", expect=2).stderr
    assert "What to do" in rig.cli("explain", "gpu.memory", expect=0).stdout
    for program in "runner-health", "runner-healthd", "runner-health-hook":
        assert subprocess.check_output([rig.bin / program, "--help"]).startswith(b"Usage: ")
        assert re.fullmatch(rf"{program} [\d.]+\n",
                            subprocess.check_output([rig.bin / program, "--version"], text=True))


def unkillable(pids):
    """Those in state D with SIGKILL pending."""
    def status(pid):
        try:
            return Path(f"/proc/{pid}/status").read_text()
        except OSError:
            return ""
    return [pid for pid in pids if re.search(r"State:\tD.*ShdPnd:\t0+100\n", status(pid), re.S)]


@pytest.mark.root
class TestReadThatNeverReturns:
    @pytest.fixture
    def hang(self, rig, node):
        rig.configure("[daemon]\nprobe_timeout = 1s")
        return rig.hang_reads(node.gpus[0].pci / "mem_info_vram_used")

    def test_check_ends_with_the_other_gpus_results(self, rig, node, hang):
        hang.touch()
        report = rig.check()
        assert "mem_info_vram_used" in report.finding("gpu.memory", "unknown")["message"]
        assert len(report.findings("gpu.memory", "ok")) == 7

    def test_daemon_and_hooks_go_on_and_no_child_piles_up(self, rig, node, hang):
        runner = rig.add_runner().start()
        rig.start_daemon()
        hang.touch()
        job = runner.begin_job()
        assert job.started().status == 0
        job.end()
        rig.until_finding("gpu.memory", "unknown", node.gpus[0].address)
        stuck = wait_until(lambda: unkillable(rig.daemon_children()))

        node.gpus[1].leak(50 * GIB)
        rig.until_finding("gpu.memory", "fail", node.gpus[1].address)
        assert unkillable(rig.daemon_children()) == stuck and len(stuck) == 1
        hang.unlink()
        rig.until_finding("gpu.memory", "ok", node.gpus[0].address)

    def test_probe_that_outlives_sigkill_latches_and_the_next_daemon_adds_none(
            self, rig, node, hang):
        rig.start_daemon()
        hang.touch()
        wait_until(lambda: unkillable(rig.daemon_children()))
        rig.configure("[daemon]\nlatch_after = 1s")
        rig.restart_daemon()
        report = rig.until(lambda report: any(f["latched"] for f in report["findings"]))
        assert "outlived SIGKILL" in report.finding(status="fail")["message"]
        assert unkillable(rig.daemon_children()) == []
