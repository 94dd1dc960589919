"""Who the daemon takes a caller for. Root in a runner's container may be a job."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.root
RUNNERS_CONTAINER, OTHER_CONTAINER = (f"0::/system.slice/docker-{digit * 64}.scope"
                                      for digit in "ab")
CONNECT = ("import socket, sys; input(); own = socket.socket(fileno=int(sys.argv[1])); "
           "own.connect(sys.argv[2]); print(flush=True); input()")


class Caller:
    """A process that connects a socket. The test shares that socket, and so can outlive it."""

    def __init__(self, rig):
        self.socket = rig.cleanups.enter_context(socket.socket(socket.AF_UNIX))
        self.process = rig.spawn(sys.executable, "-Sc", CONNECT, str(self.socket.fileno()),
                                 rig.socket, pass_fds=[self.socket.fileno()],
                                 stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def post(self, route, **arguments):
        body = json.dumps(arguments)
        self.process.stdin.write(b"\n")
        self.process.stdout.readline()
        self.socket.sendall(f"POST {route} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n"
                            f"Content-Length: {len(body)}\r\n\r\n{body}".encode())

    def ask_for_hold(self):
        self.post("/v1/hold")

    def answer(self):
        self.socket.settimeout(20)
        with self.socket.makefile() as reply:
            text = reply.read()
        return int(text.split()[1]), json.loads(text.splitlines()[-1]).get("error", "")


def test_root_is_the_operator_only_if_known_to_be_in_no_runners_container(rig, node):
    runner = rig.add_runner().start()
    rig.put_in_cgroup(runner.listener.pid, RUNNERS_CONTAINER)
    rig.start_daemon()

    stays = Caller(rig)
    rig.put_in_cgroup(stays.process.pid, RUNNERS_CONTAINER)
    stays.ask_for_hold()
    assert stays.answer() == (403, "only root may do that")

    # With a pipe for its cgroup file, the caller exits just as the daemon has read that file.
    leaves, pipe = Caller(rig), rig.folder / "cgroup-pipe"
    os.mkfifo(pipe)
    subprocess.run(["mount", "--bind", pipe, f"/proc/{leaves.process.pid}/cgroup"], check=True)
    leaves.ask_for_hold()
    with open(pipe, "w") as cgroup:
        print(RUNNERS_CONTAINER, file=cgroup)
        leaves.process.kill()
        leaves.process.wait()
    assert leaves.answer()[0] == 403

    # A zombie's cgroup can still be read, but need not be the one that it ran in.
    zombie = Caller(rig)
    rig.daemon.send_signal(signal.SIGSTOP)
    zombie.ask_for_hold()
    zombie.process.kill()
    wait_until(lambda: os.waitid(os.P_PID, zombie.process.pid,
                                 os.WEXITED | os.WNOWAIT | os.WNOHANG))
    rig.daemon.send_signal(signal.SIGCONT)
    status, error = zombie.answer()
    assert status == 403 and "cannot tell who is calling" in error
    assert not rig.status()["held"]

    operator = Caller(rig)
    rig.put_in_cgroup(operator.process.pid, OTHER_CONTAINER)
    operator.ask_for_hold()
    assert operator.answer() == (200, "") and rig.status()["held"]


def test_root_in_a_container_may_start_though_discovery_outlasts_its_patience(rig, node):
    rig.configure("[daemon]\nprobe_timeout = 60s")
    runner = rig.add_runner().start()
    rig.start_daemon()
    # Nobody writes to this pipe, so the next search for listeners does not end.
    os.mkfifo(pipe := rig.folder / "cgroup-pipe")
    subprocess.run(["mount", "--bind", pipe, f"/proc/{runner.listener.pid}/cgroup"], check=True)

    waiter = Caller(rig)
    rig.put_in_cgroup(waiter.process.pid, OTHER_CONTAINER)
    waiter.post("/v1/wait", patience_ms=50, waited_ms=60000)
    assert waiter.answer() == (200, "")
