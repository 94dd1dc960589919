"""Shows the product at work on a simulated node."""

import subprocess

from sim.node import GIB
from support.rig import Rig


def say(text):
    print(f"\n==== {text}\n", flush=True)


def run_job(runner):
    job = runner.begin_job()
    result = job.started()
    print(result.output, end="")
    if result.status == 0:
        print("\nIts steps see:", *(f"  {k}={v}" for k, v in result.variables.items()), sep="\n")
    print(f"\nThe job {'passes' if result.status == 0 else 'is refused'}.")
    return job, result.status


def show(rig, *command):
    print(f"$ runner-health {' '.join(command)}\n{rig.cli(*command).stdout}")


def await_withdrawal(rig, runner):
    """Returns a function that waits until the runner may start again, and starts it."""
    rig.until_state(runner.name, "withdrawn")
    runner.stop()
    loop = rig.spawn(*rig.command("wait", runner.name), env=rig.environment,
                     stderr=subprocess.DEVNULL)
    rig.until(lambda report: not report.findings("runner.service", "warn"))

    def come_back():
        loop.wait(60)
        runner.start()
        rig.until_state(runner.name, "idle")
        print(f"{runner.name} is back in service.")
    return come_back


def main():
    with Rig() as rig:
        node = rig.simulate()
        rig.configure("[job]\nwait = 3s\nhelp_url = https://ci.example.org/help")
        first = rig.add_runner("mi300-a", ROCR_VISIBLE_DEVICES="0,1").start()
        second = rig.add_runner("mi300-b", ROCR_VISIBLE_DEVICES="2,3").start()
        gpu = node.gpus[1]
        rig.start_daemon()
        print("The daemon, the hooks and libdrm are real. The 8 x MI300X and the runners are "
              "simulated.")

        say("A job starts on mi300-a")
        job, passed = run_job(first)

        say("It leaves a server behind, with 168 GiB of VRAM: the completed hook")
        rig.occupy(gpu, job.spawn(detached=True), 168 * GIB)
        print(job.succeed().finish(), end="")
        rig.until_records("--type", "job")

        say("The driver leaks 28 GiB while mi300-a is idle, so it is withdrawn before its next job")
        gpu.leak(28 * GIB)
        come_back = await_withdrawal(rig, first)
        show(rig, "status")

        say("The fault is not on mi300-b's GPUs")
        job, neighbour = run_job(second)
        job.succeed().finish()

        say("The memory is freed")
        gpu.leak(0)
        come_back()

        say("A GPU has a memory error just as mi300-a takes a job, which is refused")
        job = first.begin_job()
        gpu.set_ras(ue=1)
        rig.until(lambda report: any(finding["latched"] for finding in report["findings"]))
        refused = job.started()
        print(refused.output, end="")
        job.fail("Set up runner").finish()

        say("That fault is latched: it needs a person")
        come_back = await_withdrawal(rig, first)
        show(rig, "status", "mi300-a")
        show(rig, "clear", "--gpu", gpu.address)
        come_back()

        say("What happened")
        show(rig, "history", "--limit", "0")
    if (passed, neighbour, refused.status) != (0, 0, 1):
        raise SystemExit("The demo did not go as it should have.")


if __name__ == "__main__":
    main()
