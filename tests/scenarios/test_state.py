"""Holds, latches, records and events, through renames, bad files, kills and a missing daemon."""

import contextlib
import collections
import json
import random
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest

from sim import strain
from sim.node import GIB
from sim.runner import is_alive
from sim.web import Web
from support.full_disk import start_on_full_disk
from support.waiting import wait_until

REFUSAL = "::error title=Runner node unhealthy::"


@pytest.fixture
def pair(rig, node):
    rig.leave_listeners_running()
    return [rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(i)).start()
            for i, name in enumerate("ab")]


def rename(rig, **names):
    text = rig.config.read_text()
    for old, new in names.items():
        text = text.replace(f"[runner {old}]", f"[runner\t{new}]")
    rig.config.write_text(text.replace("\t", " "))


def latch(rig, gpu):
    gpu.set_ras(ue=1)
    rig.until(lambda report: any(finding["latched"] for finding in report["findings"]))
    rig.cli("ignore", "host.clock", "--for", "1h", expect=0)  # It answers once all is saved.


def gate(rig, name):
    return subprocess.run([rig.bin / "runner-health-hook", "wait", "--gate", name],
                          env=rig.environment, capture_output=True).returncode


def admits(runner):
    job = runner.begin_job()
    result = job.started()
    job.end()
    assert result.status == 0 or REFUSAL in result.output
    return result.status == 0


@pytest.mark.parametrize("how", ["reload", "restart_daemon"])
class TestRenaming:
    def test_hold_and_outage_stay_with_the_folder(self, rig, pair, how):
        rig.start_daemon()
        rig.request("POST", "/v1/hold", {"runner": "a", "reason": "fan"})
        started = rig.until_records("--type", "outage")[0]["started"]
        rename(rig, a="b", b="c")
        getattr(rig, how)()
        assert {runner["name"]: runner["held"] for runner in rig.status()["runners"]} == {
            "b": True, "c": False}
        outage, = rig.history("--type", "outage")["records"]
        assert (outage["runner"], outage["started"], outage["ongoing"]) == ("b", started, True)

    @pytest.mark.root
    def test_latch_stays_with_the_folder(self, rig, pair, how):
        rig.configure("[daemon]\nlatch_after = 0\nprobe_timeout = 200ms")
        rig.start_daemon()
        flag = rig.hang_reads(pair[0].directory / ".env")
        flag.touch()
        rig.until(lambda report: any(finding["latched"] for finding in report["findings"]), 40)
        flag.unlink()
        rename(rig, a="b", b="a")
        getattr(rig, how)()
        rig.until(lambda report: report.verdicts() == {"b": "unhealthy", "a": "healthy"})

    def test_finished_job_still_proves_what_is_its(self, rig, pair, how):
        rig.configure("[cleanup]\ncontainers = no")
        engine = rig.add_engine()
        runner = rig.add_runner("old", DOCKER_HOST=engine.host, ROCR_VISIBLE_DEVICES="2").start()
        rig.start_daemon()
        job = runner.begin_job().admit()
        engine.add_container("left", mount=runner.directory / "_work")
        job.finish()
        rig.until_records("--type", "job")
        rename(rig, old="new")
        rig.configure("[cleanup]\ncontainers = yes")
        getattr(rig, how)()
        wait_until(lambda: engine.removed == ["left"])


def test_hold_on_a_removed_runner_is_shown_and_blocks_no_recovery(rig, node):
    kept = rig.config.read_text()
    rig.add_runner("gone")
    rig.start_daemon()
    rig.cli("hold", "gone", "--reason", "fan", expect=0)
    rig.config.write_text(f"{kept}[recovery]\ncommand = touch {rig.folder}/reset\n")
    rig.restart_daemon()
    assert "gone, which is no longer a runner here, has been held" in rig.cli("status").stdout
    node.gpus[0].set_ras(ue=1)
    wait_until((rig.folder / "reset").exists)
    rig.cli("release", "gone")
    assert rig.status()["removed_runners"] == []


def test_daemon_starts_on_the_last_good_config_and_says_so(rig, pair):
    def metric():
        return subprocess.run(["curl", "-s", "--unix-socket", rig.socket, "http://x/metrics"],
                              capture_output=True, text=True).stdout.split(
            "\nrunner_health_config_ok ")[1][0]
    rig.configure("[gpu]\ncount = 9\n[site s]\ncommand = exit 1\n[checks]\nsite.s = warn")
    good = rig.config.read_text()
    rig.start_daemon()
    rig.configure("[job]\nwiat = 30s")
    assert '"wiat"' in rig.cli("reload", expect=2).stderr
    for _ in range(2):
        problem, = rig.restart_daemon()["problems"]
        assert '"wiat"' in problem and "the last good settings are used" in problem
        assert metric() == "0" and rig.status().runner("b")["enrolled"]
        rig.until_finding("gpu.inventory", "fail")
        rig.until_finding("site.s", "warn")
    rig.config.write_text(good)
    rig.cli("reload", expect=0)
    assert metric() == "1" and rig.status()["problems"] == []


@pytest.mark.root
def test_config_that_hangs_keeps_no_hook_waiting(rig, pair):
    rig.start_daemon()
    flag = rig.hang_reads(rig.config)
    flag.touch()
    reload = rig.spawn(*rig.command("reload"), env=rig.environment)

    def is_reading(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return "request_wait" in Path(f"/proc/{pid}/wchan").read_text()
    wait_until(lambda: any(map(is_reading, rig.daemon_children())))
    assert "::" not in pair[0].begin_job().started().output and reload.poll() is None
    flag.unlink()
    assert reload.wait(20) == 0


@pytest.mark.parametrize("damage", ["", '{"version": 1, "pol'])
def test_damaged_state_gives_way_to_its_spare(rig, node, pair, damage):
    rig.start_daemon()
    latch(rig, node.gpus[0])
    rig.request("POST", "/v1/hold", {"runner": "b"})
    rig.stop_daemon()
    (rig.state_dir / "state.json").write_text(damage)
    node.gpus[0].set_ras(ue=0)
    assert "its spare is used" in rig.start_daemon()["problems"][0]
    report = rig.restart_daemon()
    assert report.runner("b")["held"] and report.runner("a")["verdict"] == "unhealthy"


def test_state_of_a_later_version_is_obeyed_and_left_as_it_is(rig, pair):
    rig.start_daemon()
    rig.request("POST", "/v1/hold", {"runner": "a"})
    rig.stop_daemon()
    files = [rig.state_dir / name for name in ("state.json", ".state.json.spare")]
    later = json.dumps({**json.loads(files[0].read_text()), "version": 2, "new": "kept"})
    for path in files:
        path.write_text(later)
    assert "a later version wrote" in rig.start_daemon()["problems"][0]
    rig.request("POST", "/v1/hold", {"runner": "b"})
    assert [runner["held"] for runner in rig.restart_daemon()["runners"]] == [True, True]
    assert [path.read_text() for path in files] == [later] * 2


class TestWithoutTheDaemon:
    @pytest.mark.parametrize("cause", ["hold", "node hold", "latch"])
    def test_runner_stays_out_until_root_lifts_that(self, rig, node, pair, cause):
        rig.start_daemon()
        if cause == "latch":
            latch(rig, node.gpus[0])
        else:
            rig.request("POST", "/v1/hold", {"runner": "a"} if cause == "hold" else {})
        rig.kill_daemon()
        assert [admits(runner) for runner in pair] == [False, cause != "node hold"]
        assert [gate(rig, name) for name in "ab"] == [1, cause == "node hold"]
        loop = rig.spawn(*rig.command("wait", "a"), env=rig.environment, stderr=subprocess.PIPE)
        assert b"its last word" in loop.stderr.readline()

        lift = {"hold": ("release", "a"), "node hold": ("release",), "latch": ("clear",)}[cause]
        assert "is lifted" in rig.cli(*lift, expect=3).stderr
        assert loop.wait(20) == 0 and admits(pair[0]) and gate(rig, "a") == 0
        rig.start_daemon()
        assert admits(pair[0])
        report = rig.status()
        assert report.findings("gpu.ras", "ok") and report.troubles() == []
        assert not report.runner("a")["held"]

    def test_lift_forgives_no_later_error(self, rig, node, pair):
        rig.start_daemon()
        latch(rig, node.gpus[0])
        rig.kill_daemon()
        rig.cli("clear", expect=3)
        node.gpus[0].set_ras(ue=2)
        rig.start_daemon()
        assert not admits(pair[0])

    def test_lift_ends_no_later_hold(self, rig, pair):
        rig.start_daemon()
        rig.request("POST", "/v1/hold", {})
        rig.kill_daemon()
        rig.cli("release", expect=3)
        state = json.loads((rig.state_dir / "state.json").read_text())
        state["policy"]["holds"][0]["since_usec"] = time.time_ns() // 1000
        (rig.state_dir / "state.json").write_text(json.dumps(state))
        assert rig.start_daemon()["held"]

    def test_unknown_name_waits_for_the_node_and_a_damaged_file_has_a_spare(self, rig, pair):
        rig.start_daemon()
        rig.request("POST", "/v1/hold", {})
        rig.stop_daemon()
        assert rig.cli("wait", "renamed", "--timeout", "100ms").returncode == 1
        next(rig.folder.glob("api.sock?*")).write_text("{")
        assert not admits(pair[0])

    def test_unenroll_lifts_what_keeps_its_runner_out(self, rig, node):
        rig.leave_listeners_running()
        runner = rig.add_runner("a", section=None)
        rig.cli("enroll", runner.directory, expect=0)
        runner.start()
        rig.start_daemon()
        latch(rig, node.gpus[0])
        rig.kill_daemon()
        assert not admits(runner)
        rig.cli("unenroll", runner.directory, expect=0)
        assert admits(runner)

    @pytest.mark.parametrize("cause", ["hold", "latch"])
    def test_or_with_a_bad_config_and_nothing_but_the_state(self, rig, node, pair, cause):
        """As after an upgrade from a version that kept no other file."""
        rig.start_daemon()
        if cause == "latch":
            latch(rig, node.gpus[0])
        else:
            rig.request("POST", "/v1/hold", {"runner": "a"})
        rig.stop_daemon()
        for path in [*rig.state_dir.iterdir(), *rig.folder.glob("*api.sock?*")]:
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name != "state.json":
                path.unlink()
        rig.config.write_text(rig.config.read_text() + "\ntypo = 1\n")
        rig.launch_daemon()
        assert rig.daemon.wait(20) == 2
        rig.daemon = None
        assert [admits(runner) for runner in pair] == [False, True]
        assert [gate(rig, name) for name in "ab"] == [1, 0]

    @pytest.mark.parametrize("how", ["observe", "ignore", "passing fault"])
    def test_otherwise_jobs_run(self, rig, node, pair, how):
        rig.configure("[daemon]\nmode = observe" * (how == "observe"))
        rig.start_daemon()
        if how == "passing fault":
            node.gpus[0].render_node().unlink()
            rig.until_verdict("unhealthy")
        else:
            latch(rig, node.gpus[0])
        if how == "ignore":
            rig.cli("ignore", "gpu.ras", "--for", "1h", expect=0)
        rig.stop_daemon()
        assert admits(pair[0]) and gate(rig, "a") == 0

    def test_or_with_one_that_can_start_no_child(self, rig, node, pair):
        dials = strain.attach(rig)
        rig.start_daemon()
        latch(rig, node.gpus[0])
        rig.stop_daemon()
        dials.fork = 10**6
        rig.start_daemon()
        assert [admits(runner) for runner in pair] == [False, True]
        assert [gate(rig, name) for name in "ab"] == [1, 0]
        dials.fork = 0


@pytest.mark.parametrize("fault", ["vram", "site"])
def test_sick_node_is_never_healthy_after_a_restart(rig, node, pair, fault):
    if fault == "vram":
        node.gpus[0].leak(100 * GIB)
    else:
        rig.configure("[site slow]\ncommand = sleep 0.3 && exit 2")
    rig.start_daemon()
    rig.until_verdict("unhealthy")
    seen = {rig.restart_daemon()["verdict"]}
    rig.until(lambda report: seen.add(report["verdict"]) or
              "since then" not in str(report.findings(status="fail")))
    assert seen == {"unhealthy"}


def test_hold_waits_for_a_runner_that_has_just_been_let_start(rig, node):
    runner = rig.add_runner()
    rig.start_daemon()
    rig.cli("wait", "a", expect=0)
    assert "which is starting" in rig.cli("hold", "--timeout", "300ms", expect=1).stderr
    runner.start()
    rig.cli("hold", expect=0)
    assert not is_alive(runner.listener.pid)


def test_each_job_is_recorded_once_and_announced_though_the_daemon_is_killed(rig, node):
    web, answered, dice = Web(rig), collections.defaultdict(list), random.Random(3)
    rig.configure(f"[webhook]\nurl = {web.url}")
    runners = [rig.add_runner(f"r{i}", ROCR_VISIBLE_DEVICES=str(i)).start() for i in range(4)]
    rig.start_daemon()

    def work(runner):
        for number in range(12):
            run = f"{runner.name[1]}{number:02}"
            job = runner.begin_job(GITHUB_RUN_ID=run)
            for event, output in (("job_started", job.started().output),
                                  ("job_completed", job.finish())):
                answered[event] += [run] * ("no verdict" not in output)
    threads = [threading.Thread(target=work, args=(runner,)) for runner in runners]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        time.sleep(dice.uniform(0, 0.3))
        rig.kill_daemon()
        rig.start_daemon()

    def heard(event):
        return {(each["job"]["run_id"], each["id"])
                for each in (r.json for r in list(web.requests) if r.body)
                if each["event"] == event}
    assert len(answered["job_completed"]) > 10
    for event, runs in answered.items():
        wait_until(lambda: set(runs) <= dict(heard(event)).keys())
    runs = [record["run_id"] for record in rig.history("--type", "job", "--limit", "99")["records"]]
    completed = answered["job_completed"]
    assert [runs.count(run) for run in completed] == [1] * len(completed)
    completed = [run for run, _ in heard("job_completed") if run]
    assert len(completed) == len(set(completed))


@pytest.mark.root
def test_records_wait_out_a_full_disk_and_a_restart(rig, pair):
    start_on_full_disk(rig)
    for _ in range(3):
        pair[0].begin_job().admit().finish()
    rig.until(lambda report: "3 records wait" in str(report["problems"]))
    rig.stop_daemon()
    (rig.state_dir / "filler").unlink()
    rig.start_daemon()
    assert len(rig.until_records("--type", "job", count=3)) == 3


@pytest.mark.root
def test_records_that_a_full_disk_loses_are_counted(rig, pair):
    start_on_full_disk(rig)
    for _ in range(30):
        pair[0].begin_job(GITHUB_WORKFLOW="w" * 999, GITHUB_JOB="j" * 999).admit().finish()
    rig.until(lambda report: "30 records wait" in str(report["problems"]))
    rig.stop_daemon()
    (rig.state_dir / "filler").unlink()
    for _ in range(2):
        assert "30 of the history's records were lost" in rig.restart_daemon()["problems"][0]


def test_observe_mode_counts_a_leftover_once(rig, pair):
    rig.configure("[daemon]\nmode = observe")
    rig.start_daemon()
    job = pair[0].begin_job().admit()
    job.spawn(detached=True)
    job.finish()
    for count in 1, 2, 3:
        rig.until_records("--type", "job", count=count)
        rig.restart_daemon()
        pair[0].begin_job().admit().finish()
    assert sum(record["n_leftovers"] for record in rig.history()["records"]) == 1
