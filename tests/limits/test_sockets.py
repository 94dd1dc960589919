"""Our two sockets. tests/scenarios/test_limits.py has the rate, a job's 32 connections and the
answers that are not read."""

import contextlib
import json
import socket
import subprocess
import sys
import time

import pytest

from sim import caller

KIB, MIB = 1 << 10, 1 << 20
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
PING = bytes([0, 0, 8, 6, 0, 0, 0, 0, 0]) + b"pingpong"
HOLDER = """
import select, socket, sys
lines = [socket.socket(socket.AF_UNIX) for _ in range(int(sys.argv[2]))]
for line in lines:
    line.connect(sys.argv[1])
lines[-1].sendall(b"GET /healthz HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n")
lines.pop().recv(4096)
while True:
    print(len(select.select(lines, [], [], 0)[0]), flush=True)
    input()
"""


@pytest.fixture(autouse=True)
def daemon(rig, node):
    rig.configure(f"[kubernetes]\nhealth_socket = {rig.folder}/health.sock")
    rig.start_daemon()


def connect(rig, path):
    line = rig.cleanups.enter_context(socket.socket(socket.AF_UNIX))
    line.settimeout(20)
    line.connect(str(path))
    return line


def read_until(line, wanted):
    """Returns whether it came before the end."""
    data = b""
    with contextlib.suppress(ConnectionError):
        while wanted not in data and (more := line.recv(4096)):
            data += more
    return wanted in data


def test_body(rig, past):
    assert rig.request("POST", "/v1/reload", "{}".ljust(16 * KIB + past))[0] == [200, 413][past]


def test_headers(rig, past):
    line = connect(rig, rig.socket)
    line.sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\nX: %s\r\n\r\n" % (b"x" * (15 + past) * KIB))
    assert caller.receive(line).status == [200, 431][past]


def test_idle_connection(rig):
    line, start = connect(rig, rig.socket), time.monotonic()
    assert line.recv(1) == b"" and time.monotonic() - start > 9


def hold_connections(rig, uid, count):
    """Returns a function that tells how many of them have been closed."""
    process = rig.spawn(sys.executable, "-c", HOLDER, rig.socket, count, user=uid, text=True,
                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    process.stdout.readline()
    return lambda: print(file=process.stdin, flush=True) or int(process.stdout.readline())


@pytest.mark.root
def test_connections_of_a_user(rig, past):
    assert hold_connections(rig, 4200, 256 + past)() == past


@pytest.mark.root
def test_connections_in_all(rig, past):
    holders = [hold_connections(rig, 4200 + user, count)
               for user, count in enumerate([256] * 4 + [1] * past)]
    assert sum(closed() for closed in holders) == past


def test_answer_from_the_history(rig, past):
    def write(padding):
        record = {"version": 1, "type": "job", "time": "2026-01-01T00:00:00Z", "cause": padding}
        (rig.state_dir / "history.jsonl").write_text(json.dumps(record) + "\n")
    write("")
    empty = len(json.dumps(rig.request("GET", "/v1/history")[1], separators=",:"))
    # The limit counts the newline, and a date in the summary may grow by a few digits.
    write("x" * (16 * MIB - empty + [-16, 16][past]))
    assert rig.request("GET", "/v1/history")[0] == [200, 503][past]


def test_bytes_to_the_health_socket(rig, past):
    line = connect(rig, rig.folder / "health.sock")
    size = 16 * KIB + past - len(PREFACE) - len(PING) - 9
    # A frame of a kind that does not exist is skipped.
    filler = size.to_bytes(3, "big") + bytes([99, 0, 0, 0, 0, 0]) + bytes(size)
    line.sendall(PREFACE + filler + PING)
    assert read_until(line, b"pingpong") != past


def test_connections_to_the_health_socket_and_their_time(rig, past):
    start = time.monotonic()
    lines = [connect(rig, rig.folder / "health.sock") for _ in range(16 + past)]
    lines[-1].sendall(PREFACE + PING)
    assert read_until(lines[-1], b"pingpong")
    with contextlib.suppress(ConnectionError):
        lines[0].sendall(PREFACE + PING)
    assert read_until(lines[0], b"pingpong") != past
    assert not read_until(lines[1], b"never") and time.monotonic() - start >= 2
