"""Times every command and route, on a small node and on a large one.

The cases run in turn, in sequences that leave the node as they found it. Each begins once the
daemon has no children. tests/scenarios/test_bench.py fails if one is missing here."""

import json
import select
import shutil
import socket
import statistics
import subprocess
import time
from collections import defaultdict

from bench.nodes import LARGE, SMALL, Scene
from bench.timing import Stopwatch, print_table, until_quiet
from support import rocr
from support.rig import Rig
from support.waiting import wait_until

ROUNDS, TEST_ROUNDS = (5, 3), 3
EMPTY_PROGRAM, EMPTY_REQUEST = "true", "GET /nothing"

COMMANDS = (
    "--version", "check --sysroot {sysroot}", "status", "status --all", "history",
    "history --since 1d", "fleet --github {github}", "env a", "explain gpu.kernel", "config",
    "config --check", "mode", "mode --dry-run enforce", "reload",
    "capture --sysroot {sysroot} --state-dir {state} {capture}", "enroll {stranger}",
    "unenroll {stranger}", "hold looped", "release looped", "wait looped", "restart looped",
    "clean a", "repair --dry-run", "ignore gpu.kernel --for 1h", "ignore gpu.kernel --for 0",
    "clear", "uninstall --state-dir {copy} --socket {copy}/api.sock", "retire")
# A test waits while the node has work, so these two come last, when the jobs have ended.
TEST_COMMAND, TEST_ROUTE = "test --gpu {gpu}", "POST /v1/test"
# These run in a job. The first two go through their scripts, as the runner calls them.
HOOK_COMMANDS = "started", "env", "wait --gate a", "devices {sysroot}/dev/kfd", "completed"
ROUTES = (
    (EMPTY_REQUEST, None), ("GET /healthz", None), ("GET /metrics", None),
    ("GET /v1/status", None), ("GET /v1/history", None),
    ("POST /v1/jobs/started", {"runner": "a"}), ("POST /v1/env", {"runner": "a"}),
    ("POST /v1/jobs/completed", {"runner": "a"}), ("POST /v1/wait", {"runner": "a"}),
    ("POST /v1/hold", {"runner": "looped"}), ("POST /v1/release", {"runner": "looped"}),
    ("POST /v1/restart", {"runner": "looped"}), ("POST /v1/clean", {"runner": "a"}),
    ("POST /v1/repair", {"dry_run": True}), ("POST /v1/clear", {}),
    ("POST /v1/ignore", {"check": "gpu.kernel", "for": "0"}),
    ("POST /v1/preview", lambda scene: {"config": json.loads(
        (scene.rig.state_dir / "public.json").read_text())["config"]}),
    ("POST /v1/retire", {}), ("POST /v1/reload", {}))


def fill_in(scene, case):
    rig = scene.rig
    return case.format(sysroot=rig.sysroot, state=rig.state_dir, gpu=rig.node.gpus[0].address,
                       github=f"{scene.github.url}/example", stranger=scene.stranger.directory,
                       capture=rig.folder / "capture.tar", copy=rig.folder / "copy").split()


def prepare(scene, case):
    if "restart" in case or "hold" in case:
        scene.rig.until(lambda report: (looped := report.runner("looped"))["state"] == "idle"
                        and not looped["restart_pending"])
    until_quiet(scene.rig)


def time_program(scene, command):
    variables = {**scene.rig.environment, "GITHUB_TOKEN": scene.github.token}
    start = time.monotonic()
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL,
                          stderr=subprocess.PIPE) as process:
        # A timeout of subprocess's own would poll for the exit, and so add to the time.
        if not select.select([process.stderr], [], [], 120)[0]:
            process.kill()
        complaint = process.stderr.read()
    assert process.returncode == 0, (command, complaint)
    return 1000 * (time.monotonic() - start)


def time_command(scene, case, times):
    prepare(scene, case)
    times[EMPTY_PROGRAM].append(time_program(scene, ["/bin/true"]))
    times[f"runner-health {case}"].append(
        time_program(scene, scene.rig.command(*fill_in(scene, case))))


def time_commands(scene, times):
    rig = scene.rig
    # `retire` edits these, and adds files to the config.
    files = {path: path.read_bytes() for path in (rig.config, *rig.folder.glob("*/.env"))}
    # `uninstall` takes a state that no daemon is using.
    until_quiet(rig)
    shutil.copytree(rig.state_dir, rig.folder / "copy", dirs_exist_ok=True)
    for case in COMMANDS:
        time_command(scene, case, times)
    (rig.folder / "capture.tar").unlink()
    for path in set(rig.config.parent.rglob("*.conf")) - set(files):
        path.unlink()
    for path, content in files.items():
        path.write_bytes(content)
    rig.reload()


def time_hook_commands(scene, times):
    watch, job = Stopwatch(scene.rig), scene.runner.begin_job()
    for case in HOOK_COMMANDS:
        prepare(scene, case)
        command = {"started": watch.started, "completed": watch.completed}.get(case) or [
            scene.rig.bin / "runner-health-hook", *fill_in(scene, case)]
        times[f"runner-health-hook {case}"].append(watch.milliseconds(job, command))
    job.end()


def time_request(scene, route, body):
    """Until the last byte of the answer, which is not parsed."""
    data = "" if body is None else json.dumps(body(scene) if callable(body) else body)
    request = (f"{route} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
               f"Content-Length: {len(data)}\r\n\r\n{data}").encode()
    with socket.socket(socket.AF_UNIX) as connection:
        start = time.monotonic()
        connection.connect(str(scene.rig.socket))
        connection.sendall(request)
        answer = connection.makefile("rb").read()
        end = time.monotonic()
    assert answer.split()[1] == (b"404" if route == EMPTY_REQUEST else b"200"), (route, answer)
    return 1000 * (end - start), answer


def time_routes(scene, times):
    for route, body in ROUTES:
        prepare(scene, route)
        times[route].append(time_request(scene, route, body)[0])


def time_test(scene, programs, routes):
    """The route answers as soon as the test has begun."""
    time_command(scene, TEST_COMMAND, programs)
    prepare(scene, TEST_ROUTE)
    milliseconds, answer = time_request(scene, TEST_ROUTE, {"gpu": scene.rig.node.gpus[0].address})
    routes[TEST_ROUTE].append(milliseconds)
    test = {"id": json.loads(answer.partition(b"\r\n\r\n")[2])["id"]}
    wait_until(lambda: scene.rig.request(*TEST_ROUTE.split(), test)[1]["done"], 60, pace=0.05)


def measure(size, rounds):
    """Returns the medians of the programs, and those of the routes."""
    with Rig() as rig:
        scene, programs, routes = Scene(rig, size), defaultdict(list), defaultdict(list)
        for _ in range(rounds):
            time_hook_commands(scene, programs)
            time_commands(scene, programs)
            time_routes(scene, routes)
        scene.end_jobs()
        for _ in range(TEST_ROUNDS * rocr.is_available()):
            time_test(scene, programs, routes)
    return [{case: statistics.median(values) for case, values in times.items()}
            for times in (programs, routes)]


def show(title, empty, small, large):
    def name(case):
        """Without the paths and addresses that only the simulated node needs."""
        words = case.split()
        return " ".join(word for word, following in zip(words, [*words[1:], ""])
                        if "{" not in word and not (word[0] == "-" and "{" in following))

    print_table([title, "Small, ms", "x empty", "Large, ms", "x empty", "Large / small"], [
        [f"`{name(case)}`", small[case], small[case] / small[empty], large[case],
         large[case] / large[empty], large[case] / small[case]]
        for case in sorted(small, key=lambda case: case != empty)])


def main():
    small, large = map(measure, (SMALL, LARGE), ROUNDS)
    for table in zip(("Command", "Route"), (EMPTY_PROGRAM, EMPTY_REQUEST), small, large):
        show(*table)
    if not rocr.is_available():
        print("\nThe built-in test is left out: it needs root, and micromamba for ROCr.")
