"""Where the daemon differs from the model, from `check`, or from the jobs that ran."""

import json
from pathlib import Path

from support.waiting import wait_until

SETTLE_SECONDS = 25


def barred_in_last_word(rig):
    """The hooks read this without a daemon. It is written a moment after `status` has the news."""
    path = Path(f"{rig.socket}.json")
    content = json.loads(path.read_text()) if path.exists() else {}
    return {obstacle["runner"] for obstacle in content.get("obstacles", [])}


def differences_from_model(bed, model):
    report, found = bed.rig.status(), []

    def compare(what, expected, actual):
        if expected is not None and expected != actual:
            found.append(f"{what}: expected {expected}, got {actual}")

    compare("mode", model.mode, report["mode"])
    compare("node's hold", "node" in model.holds, report["held"])
    compare("problems", model.has_typo, bool(report["problems"]))
    compare("latches", sorted(bed.gpus[gpu].address for gpu in model.latches),
            sorted(finding["subject"] for finding in report["findings"] if finding["latched"]))
    entries = {entry["directory"]: entry for entry in report["runners"]}
    for key in model.enrolled:
        if not (entry := entries.get(str(bed.runners[key].directory))):
            found.append(f"{key} is missing")
            continue
        compare(f"{key}'s name", bed.names[key], entry["name"])
        compare(f"{key}'s hold", model.is_held(key), entry["held"])
        compare(f"{key} in the last word", model.is_barred(key),
                bed.names[key] in barred_in_last_word(bed.rig))
        if bed.style == "hook":
            continue
        compare(f"{key} busy", key in model.busy, entry["busy"])
        compare(f"{key}'s verdict", {True: "unhealthy", False: "healthy"}.get(model.is_sick(key)),
                entry["verdict"])
        if bed.style == "loop" and key not in model.busy and model.is_out(key):
            compare(f"{key} has a listener", False, bed.has_listener(key))
    return found and [found, [each for each in report.troubles() if each["status"] != "warn"]]


def differences_from_check(rig, model):
    """`check` knows no latch and no ignore."""
    unshared = {"gpu.ras", *(check for check, _ in model.ignores)}

    def failures(report):
        return {(finding["check"], finding["subject"]) for finding in report.findings(status="fail")
                if finding["check"] not in unshared}
    return failures(rig.status()) ^ failures(rig.check())


def until_none(differences, pace):
    wait_until(lambda: not differences(), SETTLE_SECONDS, differences, pace)


def assert_one_record_each(rig, jobs):
    """A job that the daemon saw start on an enrolled runner is owed one. No job has two."""
    def records():
        return rig.history("--type", "job", "--limit", "10000")["records"]

    owed = {job.run_id for job in jobs if job.is_owed}
    until_none(lambda: owed - {record["run_id"] for record in records()}, pace=0.2)
    found = records()
    assert len(found) <= len(jobs), found
    for job in jobs:
        own = [record for record in found if record["run_id"] == job.run_id]
        assert len(own) <= 1, own
        assert not job.is_owed or (own[0]["outcome"] == "refused") == job.was_refused, own
