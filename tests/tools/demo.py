"""Shows the product at work on a simulated node."""

from sim.debugfs import Debugfs
from sim.node import GIB
from support.stage import Stage


def play(stage):
    def say(text):
        stage.show(f"==== {text}\n")

    def start_job(runner):
        job = runner.begin_job()
        result = job.started()
        stage.show_job_log(result.output)
        assert result.status == 0
        return job, result.variables

    gpu = stage.gpus[1]
    Debugfs(stage)
    # The machine may have real runners, and those are no part of the demo.
    stage.configure("[daemon]\ndiscover = no")
    first, second = stage.open()
    stage.show("The daemon, the hooks and libdrm are real. The four MI300X and the two runners "
               "are simulated.\n")

    say("A job starts on mi300-a, and is told which GPUs are its own")
    job, variables = start_job(first)
    stage.show("Its steps see:\n" + "".join(f"  {k}={v}\n" for k, v in variables.items()))

    say("It leaves a server behind with 168 GiB of VRAM, which is cleared away")
    stage.occupy(gpu, job.spawn(detached=True), 168 * GIB)
    stage.show_job_log(job.succeed().finish())
    stage.until_records("--type", "job")

    say("The driver leaks 28 GiB while mi300-a is idle, so it is stopped before its next job")
    gpu.leak(28 * GIB)
    stage.until_all("withdrawn", first)
    stage.enter("runner-health status", expect=1)

    say("The fault is not on mi300-b's GPUs, so that runner works on")
    start_job(second)[0].succeed().finish()

    say("The memory is freed, and mi300-a comes back by itself")
    gpu.leak(0)
    stage.until_all("idle", first)

    say("A GPU hangs under the next job, which fails and is told why")
    job = first.begin_job().admit()
    gpu.log("Queue preemption failed for queue with doorbell_id: 80004000")
    stage.until_finding("gpu.kernel", "fail")
    stage.show_job_log(job.fail().finish())
    stage.until_all("withdrawn", first)

    say("The GPU stays hung, so the operator repairs the node")
    stage.enter("sudo runner-health repair")
    stage.until_all("idle", first, second)

    say("A GPU has a memory error just as mi300-a takes a job, which is refused")
    job = first.begin_job()
    gpu.set_ras(ue=1)
    stage.until(lambda report: any(finding["latched"] for finding in report["findings"]))
    refused = job.started()
    stage.show_job_log(refused.output)
    assert refused.status == 1
    job.fail("Set up runner").finish()

    say("That fault is latched: it needs a person")
    stage.until_all("withdrawn", first)
    stage.enter("runner-health status mi300-a", expect=1)
    stage.enter(f"sudo runner-health clear --gpu {gpu.address}")
    stage.until_all("idle", first)

    say("What happened")
    stage.enter("runner-health history --limit 0")


if __name__ == "__main__":
    with Stage() as stage:
        play(stage)
