"""The re-run workflow's script, with the real gh and the annotations that our hooks write."""

import re
import subprocess

import pytest
import yaml

from sim.workflow_run import WorkflowRun
from support import services
from support.rig import SOURCE, Rig

pytestmark = [pytest.mark.prism, pytest.mark.kubernetes]
JOB = yaml.safe_load((SOURCE / "examples/workflow-rerun.yml").read_text())["jobs"]["rerun"]
OTHERS = [(None, "Process completed with exit code 1.")] * 3
# GitHub's annotation, in its wording with and without the runner's name.
LOST = [(None, f"The self-hosted runner{name} lost communication with the server. Verify the "
               "machine is running and has a healthy network connection.") for name in (": a", "")]


def annotations_in(output):
    return re.findall(r"(?m)^::\w+ title=(.*?)::(.*)", output)


@pytest.fixture(scope="module")
def bed():
    with Rig() as rig:
        node, runner = rig.simulate(), rig.add_runner().start()
        rig.leave_listeners_running()
        rig.start_daemon()
        job = runner.begin_job().admit()
        node.gpus[0].log("Queues reset on process python3 tid 42 thread python3 pid 42")
        rig.hung = annotations_in(job.finish())
        job = runner.begin_job().admit()
        node.log(f"Out of memory: Killed process {job.spawn()} (sleep) anon-rss:{2**36}kB")
        rig.greedy = annotations_in(job.finish())
        job = runner.begin_job().admit()
        node.gpus[0].set_device(open_error=5)
        rig.until_verdict("unhealthy")
        rig.hit = annotations_in(job.finish())
        job = runner.begin_job()
        rig.refused = annotations_in(job.started().output)
        job.finish()
        rig.stop_daemon()
        rig.unchecked = annotations_in(runner.begin_job().started().output)
        assert rig.hit and rig.refused and rig.unchecked and rig.hung and rig.greedy

        rig.run = WorkflowRun(rig)
        rig.run.public_url = services.start_prism(rig, rig.run.url)
        yield rig


@pytest.fixture
def run(bed):
    bed.run.attempt, bed.run.jobs = 1, []
    for number in range(3):
        bed.run.add_job(f"good {number}", "success")
    return bed.run


def react(bed, attempt=None):
    subprocess.run(["bash", "-eo", "pipefail", "-c", JOB["steps"][0]["run"]], check=True, env={
        **{name: str(value).replace("${{ github.token }}", bed.run.token)
           for name, value in JOB["env"].items()},
        "PATH": f"{services.KUBE}:/usr/bin:/bin", "HOME": bed.folder, "RUN": str(bed.run.id),
        "ATTEMPT": str(attempt or bed.run.attempt), "GITHUB_API_URL": bed.run.public_url,
        "GITHUB_REPOSITORY": "example/project", "GH_NO_UPDATE_NOTIFIER": "1",
        "GH_TELEMETRY": "false"})
    return bed.run.running()


@pytest.mark.parametrize("kind", ["refused", "hit"])
def test_one_job_runs_again_without_the_real_failure_beside_it(bed, run, kind):
    run.add_job("broken", "failure", *OTHERS)
    run.add_job("ours", "failure", *OTHERS, *getattr(bed, kind))
    assert react(bed) == ["ours"]


def test_real_failure_is_not_run_again_for_a_warning_or_a_job_that_passed(bed, run):
    run.add_job("broken", "failure", *bed.unchecked, *bed.greedy)
    run.add_job("lucky", "success", *bed.hit)
    run.add_job("sibling", "cancelled")
    assert react(bed) == []


@pytest.mark.parametrize("conclusion", ["failure", "cancelled"])
def test_several_jobs_or_cancelled_siblings_go_in_one_call(bed, run, conclusion):
    run.add_job("ours", "failure", *bed.refused)
    run.add_job("other", conclusion, *bed.hit * (conclusion == "failure"))
    assert react(bed) == ["ours", "other"]


def test_hang_or_lost_runner_is_run_again_once_and_the_workflow_says_so(bed, run, capfd):
    for number, annotations in enumerate((bed.hung, LOST[:1], LOST[1:])):
        run.add_job(f"job {number}", "failure", *annotations)
    assert react(bed) == ["job 0", "job 1", "job 2"]
    assert capfd.readouterr().out.count("so it is re-run once") == 3

    run.attempt, run.jobs = 2, []
    run.add_job("again", "failure", *bed.hung, *LOST)
    assert react(bed) == []


def test_forged_annotation_gets_only_a_few_attempts(bed, run):
    run.add_job("forger", "failure", *bed.refused)
    for _ in range(5):
        react(bed)
        run.jobs[-1].update(status="completed", conclusion="failure")
    assert run.attempt == 3


def test_run_that_someone_has_started_again_is_left_alone(bed, run):
    run.add_job("ours", "failure", *bed.refused)
    run.add_job("broken", "failure")
    run.rerun(run.jobs[-1:])
    assert react(bed, attempt=1) == ["broken"]
