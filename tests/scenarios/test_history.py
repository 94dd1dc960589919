"""Each job's record, and `history`."""

import json
import os
import shutil
from datetime import datetime, timedelta, timezone

import pytest

from sim.node import GIB
from support.rig import SOURCE
from support.waiting import wait_until


@pytest.fixture
def runner(rig, node):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0,1").start()
    rig.start_daemon()
    return runner


def test_record_has_the_jobs_identity_and_peaks(rig, node, runner):
    job = runner.begin_job(GITHUB_RUN_ATTEMPT=2).admit()
    pid = job.spawn()
    node.gpus[1].hold(pid, 100 * GIB)
    node.gpus[1].sensor("junction").write_text("83000\n")
    node.gpus[5].sensor("junction").write_text("91000\n")
    rig.until(lambda report: "83" in report.findings("gpu.sensors")[1]["message"]
              and report["gpus"][1]["vram_used_bytes"] > GIB)
    rig.restart_daemon()
    os.kill(pid, 9)
    node.release(pid)
    node.gpus[1].sensor("junction").write_text("45000\n")

    output = job.succeed().finish()
    assert "peak VRAM 100 GiB; peak temperature 83 C" in output and not job.summary.exists()
    record, = rig.until_records()
    expected = {"version": 2, "type": "job", "runner": "a", "outcome": "clean", "attempt": 2,
                "repository": "example/project", "workflow": "tests", "run_id": "101",
                "url": "https://github.example/example/project/actions/runs/101/attempts/2",
                "leftovers": [], "events": [], "hook_missed": False}
    assert {key: record[key] for key in expected} == expected and record["url"] in output
    assert record["started"] <= record["ended"]
    assert [(gpu["address"], gpu["peak_celsius"]) for gpu in record["gpus"]] == [
        ("0000:05:00.0", 45), ("0000:26:00.0", 83)]


def test_contributor_can_tell_a_nodes_fault_from_their_own(rig, node, runner):
    node.gpus[0].set_ras(ce=5)
    node.gpus[0].log("GPU reset begin!", "GPU reset(1) succeeded!")
    rig.until(lambda report: "5 corrected" in report.findings("gpu.ras")[0]["message"])

    job = runner.begin_job().admit()
    node.gpus[0].set_ras(ce=7)
    for gpu in node.gpus[1], node.gpus[4]:
        gpu.log("[gfxhub0] retry page fault (src_id:0 ring:0 vmid:3 pasid:32768)")
    assert "::" not in job.finish().replace("amdgpu:", "")
    summary = job.summary.read_text()
    assert "no fault during this job" in summary and "2 corrected errors" in summary
    assert summary.count("a program's own bug") == 1 and "reset" not in summary

    job = runner.begin_job().admit()
    node.gpus[6].log("GPU reset begin!", "GPU reset(2) succeeded!")
    assert "::warning title=Runner node warning::The node had a fault" in job.finish()
    assert "a re-run should help" in job.summary.read_text()
    assert [record["outcome"] for record in rig.until_records("--type", "job", count=2)] == [
        "clean", "fault"]


def test_text_from_a_job_is_bounded_and_makes_no_link(rig, runner):
    job = runner.begin_job(GITHUB_WORKFLOW="\x1b[31m##[error]" + "w" * 900,
                           GITHUB_SERVER_URL="javascript:alert(1)//").admit()
    assert "##[" not in job.finish()
    record, = rig.until_records()
    assert record["url"] is None and len(record["workflow"]) == 200
    assert "\x1b" not in rig.cli("history").stdout


@pytest.mark.parametrize("mode, outcome", [("enforce", "refused"), ("observe", "would_refuse")])
def test_refusals_and_outages_are_counted(rig, node, runner, mode, outcome):
    rig.leave_listeners_running()

    rig.configure(f"[daemon]\nmode = {mode}")
    rig.reload()
    node.gpus[0].leak(50 * GIB)
    rig.until_verdict("unhealthy")
    assert rig.until_records("--type", "outage")[0]["ongoing"]
    wait_until(lambda: rig.history("--type", "outage")["records"][0]["seconds"] >= 1)
    job = runner.begin_job()
    job.started()
    job.finish()
    rig.restart_daemon()
    node.gpus[0].leak(0)
    rig.until_verdict("healthy")

    history = rig.history()
    assert history["summary"]["jobs"][outcome] == history["summary"]["jobs"]["total"] == 1
    outage, = history["summary"]["out_of_service"]
    assert (outage["check"], outage["times"], outage["enforced"]) == (
        "gpu.memory", 1, mode == "enforce") and outage["seconds"] >= 1
    assert "no process holds it" in rig.history("--outcome", outcome)["records"][0]["cause"]


def test_restart_blames_no_neighbours_fault_on_a_job(rig, node, runner):
    node.gpus[5].set_ras(ue=1)
    rig.until(lambda report: any(finding["latched"] for finding in report["findings"]))
    job = runner.begin_job().admit()
    rig.restart_daemon()
    assert "clean: job" in job.finish()


def test_job_that_a_reboot_cut_short_is_recorded(rig, runner):
    runner.begin_job().admit()
    rig.stop_daemon()
    runner.stop()
    path = rig.state_dir / "state.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "boot_id": "another"}))
    rig.start_daemon()
    record, = rig.until_records("--type", "job")
    assert (record["cause"], record["ended"]) == ("the node went down during the job", None)


class TestReading:
    @pytest.fixture(autouse=True)
    def past(self, rig, node):
        def ago(**span):
            return (datetime.now(timezone.utc) - timedelta(**span)).strftime("%Y-%m-%dT%H:%M:%SZ")

        jobs = [(30, "a", "old", 9), (3, "a", "nightly", 2), (2, "b", "nightly", 1),
                (2, "b", "lint", 0), (1, "a", "docs", 5)]
        records = [{"type": "job", "time": ago(days=days), "runner": name, "repository": "x/y",
                    "workflow": workflow, "run_id": str(days), "n_leftovers": count,
                    "outcome": "leaked" if count else "clean"}
                   for days, name, workflow, count in jobs]
        records.insert(1, {"type": "outage", "runner": "a", "check": "gpu.ras", "enforced": True,
                           "started": ago(days=8), "time": ago(days=6, hours=23)})
        rig.state_dir.mkdir()
        self.path = rig.state_dir / "history.jsonl"
        self.path.write_text("".join(json.dumps(record) + "\n" for record in records))

    def test_summary_of_a_period(self, rig):
        rig.start_daemon()
        summary = rig.history("--since", "7d", "--limit", "0")["summary"]
        assert (summary["jobs"]["total"], summary["jobs"]["leaked"]) == (4, 3)
        assert [(row["check"], row["minutes"]) for row in summary["out_of_service"]] == [
            ("gpu.ras", 60)]
        assert [(row["workflow"], row["jobs"], row["leftovers"]) for row in summary["leaks"]] == [
            ("nightly", 2, 3), ("docs", 1, 5)]
        assert "1 clean, 3 left something" in rig.cli("history", "--since", "7d").stdout

    @pytest.mark.parametrize("arguments, workflows", [
        ("b", "nightly lint"), ("--workflow Nightly", "nightly nightly"), ("--run 1", "docs"),
        ("--outcome clean", "lint"), ("--until 10d", "old"), ("--limit 2", "lint docs"),
        ("--repository x/z", ""), ("--since 2001-01-01 --until 2001-01-02T00:00:00+01:00", "")])
    def test_filters_with_and_without_the_daemon(self, rig, arguments, workflows):
        offline = rig.history("--state-dir", rig.state_dir, *arguments.split())["records"]
        rig.start_daemon()
        assert rig.history(*arguments.split())["records"] == offline
        assert [record["workflow"] for record in offline] == workflows.split()

    def test_one_run_is_shown_without_the_nodes_summary(self, rig):
        found, missing = (rig.cli("history", "--state-dir", rig.state_dir, "--run", run).stdout
                          for run in ("1", "4711"))
        assert "docs" in found and "AVAILABLE" not in found
        assert missing == "This node has no such record of run 4711.\n"

    @pytest.mark.parametrize("name, value", [("since", "soon"), ("limit", "99999"),
                                             ("type", "job,cleanup"), ("outcome", "bad")])
    def test_bad_filter_is_named(self, rig, name, value):
        rig.start_daemon()
        assert name in rig.cli("history", f"--{name}", value, expect=2).stderr
        assert rig.request("GET", f"/v1/history?{name}={value}")[0] == 400

    def test_torn_last_record_loses_only_itself(self, rig):
        os.truncate(self.path, self.path.stat().st_size - 20)
        runner = rig.add_runner().start()
        rig.start_daemon()
        runner.begin_job().admit().finish()
        records = rig.until_records("--type", "job", count=5)
        assert [record["workflow"] for record in records[-2:]] == ["lint", "tests"]
        assert "1 damaged record was skipped" in rig.cli("history").stdout

    def test_it_is_bounded_on_disk(self, rig):
        rig.configure("[history]\nmax_size = 256KiB")
        line = self.path.read_text().splitlines(True)[0]
        runner = rig.add_runner().start()
        rig.start_daemon()
        for number in range(3):
            with open(self.path, "a") as file:
                file.write(line * ((128 * 1024 - file.tell()) // len(line)))
            runner.begin_job().admit().finish()
            rig.until_records("--run", str(101 + number))
            assert sum(p.stat().st_size for p in rig.state_dir.glob("history*")) <= 256 * 1024
        kept = rig.history("--workflow", "tests")["records"]
        assert [record["run_id"] for record in kept] == ["102", "103"]

    def test_first_format_still_reads(self, rig):
        shutil.copy(SOURCE / "tests/data/history-1.jsonl", self.path)
        history = rig.history("--state-dir", rig.state_dir)
        assert {record["type"] for record in history["records"]} == {
            "job", "cleanup", "outage", "recovery"} and history["damaged"] == 0
        assert "ended on SIGTERM" in rig.cli("history", "--state-dir", rig.state_dir).stdout


@pytest.mark.parametrize("clock_lost", [(), range(0, 900), range(1400, 1600), range(1740, 2000)])
def test_period_of_a_long_history_has_all_its_records(rig, clock_lost):
    """A record each hour. While the clock was lost, they were dated in 1970."""
    dates = [datetime.fromtimestamp(3600 * hour + (0 if hour in clock_lost else 1700000000),
                                    timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
             for hour in range(2000)]
    lines = [json.dumps({"type": "job", "time": date, "runner": "a"}) + "\n" for date in dates]
    rig.state_dir.mkdir()
    (rig.state_dir / "history.1.jsonl").write_text("".join(lines[:1000]))
    (rig.state_dir / "history.jsonl").write_text("".join(lines[1000:]))
    for since in (date for date in dates[::111] if date > "2000"):
        history = rig.history("--state-dir", rig.state_dir, "--since", since, "--limit", "2000")
        assert [record["time"] for record in history["records"]] == [
            date for date in dates if date >= since]
        assert history["damaged"] == 0


def test_records_from_before_the_clock_was_set_back_are_found(rig, node):
    def line(days):
        date = datetime.now(timezone.utc) + timedelta(days=days)
        return json.dumps({"type": "job", "time": date.strftime("%Y-%m-%dT%H:%M:%SZ")}) + "\n"

    rig.state_dir.mkdir()
    path = rig.state_dir / "history.jsonl"
    path.write_text(line(-30) * 1000 + line(3))
    runner = rig.add_runner().start()
    rig.start_daemon()
    for count in 1, 2:
        runner.begin_job().admit().finish()
        records = rig.until_records("a", "--type", "job", count=count)
    rig.stop_daemon()
    assert "latest_time" not in records[-1]

    # As if many more jobs had followed.
    text = path.read_text()
    path.write_text(text + text.splitlines(True)[-1] * 200)
    since = json.loads(line(2))["time"]
    assert rig.history("--state-dir", rig.state_dir, "--since", since)["matched"] == 1


@pytest.mark.root
def test_full_disk_delays_a_record_and_no_hook(rig, node):
    rig.mount_tmpfs(rig.state_dir, "size=1m")
    runner = rig.add_runner().start()
    rig.start_daemon()
    wait_until((rig.state_dir / ".state.json.spare").exists)
    with pytest.raises(OSError):
        (rig.state_dir / "filler").write_bytes(bytes(1 << 20))
    runner.begin_job().admit().finish()
    rig.until(lambda report: any("history cannot be written" in p for p in report["problems"]))
    (rig.state_dir / "filler").unlink()
    assert len(rig.until_records()) == 1


def test_summary_counts_a_fault_as_caught_only_if_it_cost_no_job(rig, node):
    rig.leave_listeners_running()
    runner = rig.add_runner().start()
    rig.add_runner("idle", ROCR_VISIBLE_DEVICES="1")
    rig.start_daemon()
    for number in 1, 2:
        node.gpus[0].set_device(open_error=5)
        rig.until_records("--type", "outage", count=number)
        if number == 2:
            assert (job := runner.begin_job()).started().status == 1
            job.finish()
        node.gpus[0].set_device()
        rig.until_verdict("healthy")
    wait_until(lambda: [(record["cost_job"], "ongoing" in record) for record in rig.history(
        "--type", "outage")["records"]] == [(False, False), (True, False)])
    assert rig.history()["summary"]["runners"][1] == {
        "results": {"succeeded": 0, "failed": 0, "cancelled": 0, "unknown": 0},
        "name": "idle", "seconds_out": 0, "availability": 1}
    assert "1 fault was caught with no job lost" in rig.cli("history", expect=0).stdout
    assert "runner_health_faults_caught_total 1" in rig.metrics()


def test_fault_that_a_hold_interrupts_is_counted_once(rig, node):
    rig.leave_listeners_running()
    rig.add_runner().start()
    rig.start_daemon()
    node.gpus[0].set_ras(ue=1)
    rig.until_records("--type", "outage")
    rig.cli("hold", "a", "--timeout", "0")
    rig.until_records("--type", "outage", count=2)
    rig.restart_daemon()
    rig.cli("release", "a", expect=1)
    rig.cli("clear", expect=0)
    history = rig.history()
    assert [record["check"] for record in history["records"]] == ["gpu.ras", "hold", "gpu.ras"]
    assert history["summary"]["faults_caught"] == 1
    assert [outage["times"] for outage in history["summary"]["out_of_service"]] == [1, 1]


def save_summary(rig, name, hours_out, outcome="clean"):
    """Of ten hours, in which one of two runners was out for a time."""
    def at(hour):
        return f"2025-06-01T{hour:02}:00:00Z"
    (folder := rig.folder / name).mkdir()
    (folder / "history.jsonl").write_text("".join(json.dumps(record) + "\n" for record in (
        {"type": "job", "runner": "a", "outcome": outcome, "started": at(0), "time": at(1)},
        {"type": "outage", "runner": "a", "check": "disk.free", "enforced": False,
         "started": at(1), "time": at(9)},
        {"type": "outage", "runner": "b", "check": "gpu.ras", "enforced": True,
         "started": at(2), "time": at(2 + hours_out)})))
    rig.configure(f"[kubernetes]\nnode = {name}")
    (path := rig.folder / f"{name}.json").write_text(json.dumps(rig.history(
        "--state-dir", folder, "--since", "2025-01-01", "--until", at(10))))
    return path


def test_nodes_are_ranked_by_jobs_lost_and_then_by_availability(rig):
    files = [save_summary(rig, "fine", 1), save_summary(rig, "slow", 5),
             save_summary(rig, "lossy", 1, "refused")]
    assert {runner["name"]: runner["availability"] for runner in json.loads(
        files[1].read_text())["summary"]["runners"]} == {"a": 1, "b": 0.5}
    files[0].write_text(files[0].read_text(), encoding="utf-16")
    rows = [line.split()[:3] for line in
            rig.cli("history", "--nodes", *files, expect=0).stdout.splitlines()[3:]]
    assert rows == [["lossy", "1", "95.00%"], ["slow", "0", "75.00%"], ["fine", "0", "95.00%"]]

    for content, words in (("", "is not JSON"), ("{}", "is not what"),
                           ('{"summary": {"jobs": {"total": "3"}}}', "is not what")):
        files[1].write_text(content)
        assert words in rig.cli("history", "--nodes", *files, expect=2).stderr
