"""The socket that AMD's device plugin polls. tests/cluster has it under a real kubelet."""

import contextlib
import json
import random
import signal
import socket
import subprocess
import sys

import pytest

from sim.node import GIB
from support.waiting import wait_until

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@pytest.fixture
def path(rig):
    rig.configure(f"[kubernetes]\nhealth_socket = {rig.folder}/exporter/health.sock")
    return rig.folder / "exporter/health.sock"


def call(path, *method):
    return subprocess.run([sys.executable, "-m", "sim.device_plugin", "poll", path, *method],
                          capture_output=True, text=True)


def withheld(path):
    result = call(path)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def connect(path):
    (line := socket.socket(socket.AF_UNIX)).settimeout(10)
    line.connect(str(path))
    return line


def until_closed(line):
    with line, contextlib.suppress(ConnectionError):
        while line.recv(4096):
            pass


def frame(kind, flags, stream, payload=b""):
    return b"".join((len(payload).to_bytes(3, "big"), bytes([kind, flags]),
                     stream.to_bytes(4, "big"), payload))


def test_failed_gpu_is_listed_with_all_its_partitions_until_it_is_well(rig, path):
    gpu = rig.simulate("mi300x-cpx", 2).gpus[1]
    rig.start_daemon()
    assert withheld(path) == []
    gpu.hold(rig.spawn("sleep", "600").pid, 20 * GIB, partition=2)
    rig.until_verdict("unhealthy")
    names = [gpu.address, *(f"amdgpu_xcp_{number}" for number in range(9, 16))]
    assert sorted(withheld(path)) == sorted(names)
    rig.restart_daemon()
    assert sorted(withheld(path)) == sorted(names)

    gpu.unplug()
    rig.until_finding("gpu.inventory", "fail", gpu.address)
    assert sorted(withheld(path)) == sorted(names)
    rig.configure("[daemon]\nmode = observe")
    rig.reload()
    assert withheld(path) == []


def test_hold_on_the_node_withholds_every_gpu(rig, node, path):
    rig.start_daemon()
    rig.cli("hold", expect=0)
    assert withheld(path) == sorted(gpu.address for gpu in node.gpus)
    rig.cli("release", expect=0)
    assert withheld(path) == []


def test_status_says_when_nobody_polls(rig, node, path):
    rig.start_daemon()
    rig.until(lambda report: "nobody polls" in str(report["notices"]))
    assert rig.status()["problems"] == []
    withheld(path)
    assert rig.status()["notices"] == []
    rig.stop_daemon()
    assert not path.exists()


def test_socket_is_never_taken_from_a_live_exporter(rig, node, path):
    def start_exporter():
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        (exporter := socket.socket(socket.AF_UNIX)).bind(str(path))
        exporter.listen()
        return exporter, path.stat().st_ino

    for _ in range(2):
        exporter, inode = start_exporter()
        with exporter:
            rig.daemon or rig.start_daemon()
            report = rig.until(lambda report: "HealthService.Enable" in str(report["notices"]))
            assert path.stat().st_ino == inode and report["problems"] == []
        wait_until(lambda: call(path).returncode == 0)

    exporter, inode = start_exporter()
    with exporter:
        rig.stop_daemon()
        assert path.stat().st_ino == inode


@pytest.mark.root
def test_deleted_socket_is_back_before_the_next_round_and_a_restart_loses_no_gpu(rig, node, path):
    rig.configure("[daemon]\ninterval = 60s")
    node.gpus[0].leak(50 * GIB)
    rig.start_daemon()
    rig.until_verdict("unhealthy")
    path.unlink()
    wait_until(path.exists, 10)
    assert withheld(path) == [node.gpus[0].address]
    assert "health_socket_polled 1" in rig.metrics()

    # The next daemon cannot measure yet.
    rig.stop_daemon()
    rig.hang_reads((node.kfd / "topology/generation_id").resolve()).touch()
    rig.start_daemon()
    assert "health_socket_polled 1" in rig.metrics()
    assert withheld(path) == [node.gpus[0].address]


def test_new_daemon_takes_over_with_no_call_unanswered(rig, node, path):
    def launch():
        rig.launch_daemon("--take-over")
        return rig.daemon

    node.gpus[0].leak(50 * GIB)
    old = launch()
    rig.cleanups.callback(old.kill)
    wait_until(rig.answers)
    rig.cli("hold", "--gpu", node.gpus[1].address, expect=0)
    rig.until_verdict("unhealthy")
    new = launch()

    def has_taken_over():
        connect(path).close()
        return f"pid {new.pid} has taken over" in rig.log.read_text()
    wait_until(has_taken_over, pace=0.002)
    assert withheld(path) == [gpu.address for gpu in node.gpus[:2]]
    assert wait_until(rig.answers) and rig.status()["held_gpus"] and old.poll() is None

    # The kubelet would wait for up to 5 minutes before it started a daemon that keeps exiting.
    for _ in range(2):
        rig.kill_daemon()
        wait_until(lambda: old.poll() is not None or rig.answers())
        assert old.poll() is None and withheld(path) == [gpu.address for gpu in node.gpus[:2]]
        new = launch()
        wait_until(lambda: f"pid {new.pid} has taken over" in rig.log.read_text())
    old.terminate()
    assert old.wait(10) == 0 and wait_until(rig.answers)


def test_daemon_that_did_not_offer_to_be_replaced_stays(rig, node):
    rig.start_daemon()
    rig.daemon.send_signal(signal.SIGUSR1)
    rig.reload()
    assert rig.answers() and "taken over" not in rig.log.read_text()


def test_alert_counts_the_gpus_that_nothing_keeps_from_pods(rig, node, path):
    rig.start_daemon()
    rig.cli("hold", "--gpu", node.gpus[0].address, expect=0)
    assert "gpus_unguarded 1" in rig.metrics()
    withheld(path)
    wait_until(lambda: "gpus_unguarded 0" in rig.metrics())


def test_malformed_oversized_and_stalled_calls_are_dropped_and_delay_nobody(rig, node, path):
    runner = rig.add_runner().start()
    rig.start_daemon()
    start = PREFACE + frame(4, 0, 0)
    for data in (b"GET / HTTP/1.1\r\nHost: x\r\n\r\n" * 2,
                 PREFACE + random.Random(1).randbytes(999),
                 start + frame(0, 0, 0, b"data"), start + frame(1, 4, 1, b"\xff" * 50),
                 start + b"\xff\xff\xff\x00\x00\x00\x00\x00\x01" + bytes(1 << 20),
                 start + frame(6, 0, 0, bytes(8)) * 100000):
        with contextlib.suppress(ConnectionError):
            (line := connect(path)).sendall(data)
        until_closed(line)
    assert "UNIMPLEMENTED" in call(path, "/metricssvc.MetricsService/SetError").stderr

    stalled = [connect(path) for _ in range(200)]
    stalled[-1].sendall(start + frame(1, 0, 1, b"\x83")[:5])
    runner.begin_job().admit()
    assert withheld(path) == []
    for line in stalled:
        until_closed(line)


@pytest.mark.parametrize("mode, of_fault", [("enforce", 1), ("warn", 0), ("observe", 0)])
def test_held_gpu_is_withheld_in_every_mode(rig, node, path, mode, of_fault):
    rig.configure(f"[daemon]\nmode = {mode}")
    node.gpus[0].leak(50 * GIB)
    rig.start_daemon()
    rig.until_verdict("unhealthy")
    rig.cli("hold", "--gpu", node.gpus[5].address, expect=0)
    assert sorted(withheld(path)) == [node.gpus[0].address] * of_fault + [node.gpus[5].address]


def test_missing_kubelet_is_a_problem(rig, node, path):
    rig.configure(f"[kubernetes]\npods = yes\nkubelet_socket = {rig.folder}/none")
    assert "there is no kubelet at" in str(rig.start_daemon()["problems"])
