"""The state and the history that earlier releases wrote open whole, and later ones are not misread.

Never change the fixtures. state-1.json, state-1-receipts.json and history-1.jsonl are in the format
of d341a99. The daemon of b1c23bb wrote the two named "busy" on a simulated node, and only their
folder and the node's name were replaced."""

import json
import re
import shutil
import time
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from sim.web import Web
from support import rocr
from support.rig import SOURCE
from support.waiting import wait_until

DATA = SOURCE / "tests/data"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
BUSY_HOUR = 499705  # When state-1-busy.json was written, in hours since 1970.
DATE = "%Y-%m-%dT%H:%M:%SZ"


def read_fixture(rig, name):
    return json.loads((DATA / name).read_text().replace("/home/ci", str(rig.folder)))


def read_busy_state(rig):
    """Moves every time in it to the last two hours, so that its ignore has not run out."""
    hours = int(time.time()) // 3600 - 1 - BUSY_HOUR
    text = json.dumps(read_fixture(rig, "state-1-busy.json"))
    text = re.sub(r"\b179\d{13}\b", lambda usec: str(int(usec[0]) + hours * 3600 * 10**6), text)
    text = re.sub(r"2027-[-\dT:]+Z", lambda date: (
        datetime.strptime(date[0], DATE) + timedelta(hours=hours)).strftime(DATE), text)
    return json.loads(text.replace(f'"best": {BUSY_HOUR},', f'"best": {BUSY_HOUR + hours},'))


def install(rig, state):
    rig.state_dir.mkdir()
    (rig.state_dir / "state.json").write_text(json.dumps(state))


def identify(pid):
    """A saved process counts only while it lives, so the tests put one of theirs in its place."""
    status = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return {"pid": pid, "start_ticks": int(status[19])}


def flatten(value, path=""):
    """Each value with its path. An item of a list goes by its name if it has one."""
    if isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list):
        children = [(isinstance(item, dict) and (item.get("name") or item.get("span", {}).get(
            "run_id")) or index, item) for index, item in enumerate(value)]
    else:
        return {path: value}
    return {key: leaf for name, child in children
            for key, leaf in flatten(child, f"{path}/{name}").items()}


def assert_saved_again(rig, state, but):
    """Stops the daemon. Its state must have every value of `state`, but for the paths given."""
    rig.stop_daemon()
    saved = flatten(json.loads((rig.state_dir / "state.json").read_text()))
    assert saved["/serial"] > state["serial"]
    lost = [f"{path}: {value!r} became {saved.get(path)!r}"
            for path, value in flatten(state).items() if saved.get(path) != value
            and not any(fnmatchcase(path, pattern) for pattern in ("/serial", *but))]
    assert not lost, "\n".join(lost)


def add_busy_node(rig):
    node = rig.simulate(count=4)
    node.gpus[1].set_ras(ce=3)
    node.gpus[2].set_ras(ue=1)
    return [rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(index))
            for index, name in enumerate("abcd")]


def assert_operators_word_counts(report):
    assert report.runner("d")["hold"]["reason"] == "RMA 17"
    assert [(ignore["check"], ignore["gpu"], ignore["reason"]) for ignore in report["ignores"]] == [
        ("gpu.sensors", "0000:05:00.0", "loose sensor")]
    assert [finding["subject"] for finding in report["findings"] if finding["latched"]] == [
        "0000:46:00.0"]
    assert report.runner("c")["state"] == "withdrawn"


def assert_record_has(record, saved):
    """The facts that were saved of a running job are in its finished record."""
    for key in "repository", "workflow", "job", "run_id", "attempt", "url", "gpus":
        assert record[key] == saved[key]
    assert record["events"] == list(saved["events"].values())


@pytest.mark.rocr
def test_busy_state_opens_whole_within_its_boot(rig):
    a, b, _, _ = add_busy_node(rig)
    rocr.install(rig)
    a.start()
    job = b.start().begin_job(GITHUB_RUN_ID=207)
    state = read_busy_state(rig)
    state["jobs"][2]["worker"] = identify(job.pid)
    install(rig, state)
    rig.replace_files(**{BOOT_ID: state["boot_id"]})
    webhook = Web(rig)
    rig.configure(f"[webhook]\nurl = {webhook.url}\n[recovery]\ncommand = false\nattempts = 1")

    rig.start_daemon()
    report = rig.until_state("b", "busy")
    assert_operators_word_counts(report)
    assert [(gpu["test"]["result"], gpu["test"]["kind"]) for gpu in report["gpus"]] == [
        ("passed", "deep")] * 4
    assert rig.until_records("--type", "job") == state["unwritten_records"]
    wait_until(lambda: len(webhook.requests) >= 4)
    assert [request.json for request in webhook.requests[:4]] == state["unsent_events"]
    assert_saved_again(rig, state, but=[
        # These have been delivered.
        "/unwritten_records/*", "/unsent_events/*", "/remotes/webhook/delivered",
        "/remotes/webhook/verdicts/d",
        # These only rise: with the time, and with the files that the simulator has gained since.
        "/jobs/207/seen_*", "/ledger/* trusted hour/best", "/ledger/* files read/best"])


def test_busy_state_opens_after_a_reboot(rig):
    add_busy_node(rig)
    install(rig, state := read_busy_state(rig))
    assert_operators_word_counts(rig.start_daemon())
    waiting, cut_short = rig.until_records("--type", "job", count=2)
    assert [waiting] == state["unwritten_records"]
    assert cut_short["cause"] == "the node went down during the job"
    assert_record_has(cut_short, state["jobs"][2]["record"])


@pytest.mark.root
def test_first_state_is_saved_again_whole(rig, node):
    rig.add_runner("a", section="enrolled = yes\ngpus = 0-3")
    b = rig.add_runner("b", section="enrolled = yes\ngpus = 4-7").start()
    state = read_fixture(rig, "state-1.json")
    state["jobs"][0]["worker"] = identify(b.begin_job().pid)
    state["runners"][1]["restart_of"] = identify(b.listener.pid)
    state["stuck_probes"]["gpu-vram 0000:26:00.0 "].update(identify(rig.spawn("sleep", 600).pid))
    state["policy"]["latches"][0]["reprieved_usec"] = int(time.time()) * 10**6
    install(rig, state)
    rig.replace_files(**{BOOT_ID: state["boot_id"]})
    node.gpus[0].set_ras(ue=2)
    rig.start_daemon()
    assert "from 6.10.5 to" in rig.until_finding("rocm.install", "warn")["message"]
    assert_saved_again(rig, state, but=["/ledger/rocm.install node driver/*"])


@pytest.mark.root
def test_first_receipts_are_saved_again_whole(rig, node):
    rig.add_runner("a")
    job = rig.add_runner("b").start().begin_job()
    state = read_fixture(rig, "state-1-receipts.json")
    state["jobs"][0]["worker"] = identify(job.pid)
    install(rig, state)
    rig.replace_files(**{BOOT_ID: state["boot_id"]})
    rig.configure("[recovery]\ncommand = true")
    rig.start_daemon()
    outage = rig.until_records("--type", "outage")[0]
    assert outage.items() >= state["outages"]["a"].items()
    # The outage has ended, and the live job has been seen again, under this runner's label.
    assert_saved_again(rig, state, but=[
        "/outages/a/*", "/jobs/42/seen_*", "/jobs/42/span/docker_label"])


@pytest.mark.parametrize("name, jobs, outages, words", [
    ("history-1.jsonl", {"leaked": 1}, [("gpu.ras", 1, 600)], [
        "leaked: job of example/project (tests, gpu) on runner a, begun 2026-12-01T10:00:00Z, "
        "1205 s", "GPUs 0000:05:00.0; peak VRAM 168 GiB; peak temperature 83 C",
        "0000:05:00.0: 2 corrected errors", "cleanup on runner a", "image old:latest",
        "recovery command, attempt 1: begins: gpu.ras", "runner a was out of service for 600 s"]),
    ("history-1-busy.jsonl", {"leaked": 1}, [("recovery", 3, 3), ("hold", 1, 2)], [
        "https://github.example/example/project/actions/runs/101/attempts/1",
        "ended on SIGTERM (it has the job's tracking id)", "given back (an operator asked for it)",
        "runner d was out of service for 1 s: held: new fan", "attempt 1: failed: exit status 1"]),
    ("history-2.jsonl", {"clean": 1}, [], [
        'result: failed in step "Run tests" with exit code 134, at 2027-01-02T10:20:00Z; '
        "commit 0123456789ab; event push"])])
def test_history_opens_whole(rig, name, jobs, outages, words):
    rig.state_dir.mkdir()
    lines = shutil.copy(DATA / name, rig.state_dir / "history.jsonl").read_text().splitlines()
    history = rig.history("--state-dir", rig.state_dir)
    assert history["records"] == [json.loads(line) for line in lines]
    summary = history["summary"]
    assert {key: count for key, count in summary["jobs"].items() if count} == {"total": 1, **jobs}
    assert [(row["check"], row["times"], row["seconds"])
            for row in summary["out_of_service"]] == outages
    text = rig.cli("history", "--state-dir", rig.state_dir).stdout
    assert [phrase for phrase in words if phrase not in text] == []


def test_history_keeps_unknown_fields_and_skips_a_later_version(rig):
    job = json.loads((DATA / "history-1.jsonl").read_text().splitlines()[0])
    job["gpus"][0]["watts"] = 700
    known = [{**job, "new": {"deep": [1.5]}}, {"version": 1, "type": "audit", "runner": "a"}]
    rig.state_dir.mkdir()
    (rig.state_dir / "history.jsonl").write_text("".join(
        json.dumps(record) + "\n" for record in (*known, {**job, "version": 3})))
    history = rig.history("--state-dir", rig.state_dir)
    assert history["records"] == known and history["summary"]["jobs"]["total"] == 1
    assert (history["later_version"], history["damaged"]) == (1, 0)
    text = rig.cli("history", "--state-dir", rig.state_dir).stdout
    assert "audit on runner a" in text and "1 record of a later version was skipped" in text


def test_later_state_gives_its_holds_and_latches_but_no_jobs(rig):
    add_busy_node(rig)
    install(rig, state := {**read_busy_state(rig), "version": 2})
    assert_operators_word_counts(rig.start_daemon())
    assert rig.until_records("--type", "job") == state["unwritten_records"]
