"""Results by runner and by GPU, the versions, and the ranking of nodes."""

import json
import os

from sim.node import put
from sim.web import Web
from support.waiting import wait_until


def counts(**given):
    return {"succeeded": 0, "failed": 0, "cancelled": 0, "unknown": 0, **given}


def test_results_reach_the_history_the_metrics_and_the_webhook(rig):
    first, second = rig.simulate(count=2).gpus
    put(second.pci / "vbios_version", "113-M3000100-099")
    hook, engine = Web(rig), rig.add_engine()
    rig.configure(f"[webhook]\nurl = {hook.url}")
    a, b = (rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(number), DOCKER_HOST=engine.host).start()
            for number, name in enumerate("ab"))
    rig.start_daemon()
    a.begin_job().admit().succeed().finish()
    b.begin_job().admit().fail().finish()
    rig.until_records("--type", "job", count=2)

    summary = rig.history()["summary"]
    assert summary["results"] == counts(succeeded=1, failed=1)
    assert [(runner["name"], runner["results"]) for runner in summary["runners"]] == [
        ("b", counts(failed=1)), ("a", counts(succeeded=1))]
    assert [(gpu["address"], gpu["results"], gpu["jobs_lost"]) for gpu in summary["gpus"]] == [
        (second.address, counts(failed=1), 0), (first.address, counts(succeeded=1), 0)]
    versions = summary["versions"]
    assert versions["kernel"] == os.uname().release and versions["driver"] and versions["docker"]
    assert versions["firmware"].startswith("VBIOS 113-M3000100-099/113-M3000100-102, SMC 0x0055")
    assert [record["runner"] for record in rig.history("--result", "failed")["records"]] == ["b"]
    assert "result is" in rig.cli("history", "--result", "red", expect=2).stderr
    text = rig.cli("history", expect=0).stdout
    assert "Results: 1 succeeded, 1 failed" in text and f"Docker {versions['docker']}" in text

    metrics = rig.metrics()
    for series in ('_job_results_total{runner="b",result="failed"} 1',
                   '_job_results_total{runner="a",result="failed"} 0',
                   f'_gpu_job_results_total{{gpu="{second.address}",result="failed"}} 1',
                   f'_gpu_job_results_total{{gpu="{first.address}",result="failed"}} 0'):
        assert series + "\n" in metrics

    def jobs(event):
        return [request.json["job"] for request in list(hook.requests)
                if request.json["event"] == event]
    wait_until(lambda: len(jobs("job_completed")) == 2)
    assert {(job["runner"], job["gpus"][0]["address"], job["result"])
            for job in jobs("job_completed")} == {("a", first.address, "succeeded"),
                                                  ("b", second.address, "failed")}
    assert not any("result" in job for job in jobs("job_started"))


def answer(rig, name, jobs, failed=None, lost=0, availability=1.0, **versions):
    """Without `failed`, it is the answer of a release that knew no results or versions."""
    summary = {"node": name, "availability": availability, "jobs": {"total": jobs, "fault": lost}}
    if failed is not None:
        summary["results"] = counts(succeeded=jobs - failed, failed=failed)
        summary["versions"] = {"kernel": "6.8", "driver": "6.12", "docker": "28", **versions}
    (path := rig.folder / f"{name}.json").write_text(json.dumps({"summary": summary}))
    return path


def rank(rig, *files):
    return json.loads(rig.cli("history", "--json", "--nodes", *files, expect=0).stdout)


def test_nodes_are_ranked_by_results_with_few_jobs_weighing_little(rig):
    files = [answer(rig, "usual", 1000, 100), answer(rig, "chance", 100, 15, docker="27"),
             answer(rig, "one-job", 1, 1), answer(rig, "old", 500, lost=10),
             answer(rig, "down", 0, 0, availability=0.1),
             answer(rig, "bad", 100, 40, driver="6.10\x1b[2J", firmware="VBIOS 7")]
    ranking = rank(rig, *files)
    assert [(node["node"], node["fails_more"]) for node in ranking["nodes"]] == [
        ("bad", True), ("old", False), ("down", False), ("usual", False), ("chance", False),
        ("one-job", False)]
    assert [(each["what"], each["usual"], each["nodes_with_usual"], each["other_nodes"])
            for each in ranking["differences"]] == [("driver", "6.12", 4, 4)]
    text = rig.cli("history", "--nodes", *files, expect=0).stdout
    assert "40% (high)" in text and "6.12 (4 of 4)" in text and "\x1b" not in text

    files.append(answer(rig, "fails-all", 10, 10))
    assert rank(rig, *files)["nodes"][0]["node"] == "fails-all"
    assert "has the usual versions" in rig.cli("history", "--nodes", *files, expect=0).stdout


def test_branch_that_fails_everywhere_puts_no_node_ahead(rig):
    ranking = rank(rig, answer(rig, "small", 20, 20), answer(rig, "large", 900, 900),
                   answer(rig, "out", 50, 50, availability=0.5))
    assert [(node["node"], node["fails_more"]) for node in ranking["nodes"]] == [
        ("out", False), ("small", False), ("large", False)]
