"""Shows the product at work on a simulated node."""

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


def main():
    with Rig() as rig:
        node = rig.simulate()
        rig.configure("[job]\nwait = 3s\nhelp_url = https://ci.example.org/help")
        rig.leave_listeners_running()  # To show the refusal, which is the last resort.
        first = rig.add_runner("mi300-a", ROCR_VISIBLE_DEVICES="0,1").start()
        second = rig.add_runner("mi300-b", ROCR_VISIBLE_DEVICES="2,3").start()
        rig.start_daemon()
        print("The daemon, the hooks and libdrm are real. The 8 x MI300X and the runners are "
              "simulated.\nWithdrawal is off, so that a job can reach the sick runner.")

        say("A job starts on mi300-a")
        job, passed = run_job(first)

        say("It leaves a server behind, with 168 GiB of VRAM: the completed hook")
        rig.occupy(node.gpus[1], job.spawn(detached=True), 168 * GIB)
        print(job.finish(), end="")

        say("The driver leaks 28 GiB: runner-health status")
        node.gpus[1].leak(28 * GIB)
        rig.until_verdict("unhealthy")
        print(rig.cli("status").stdout, end="")

        say("The next job on mi300-a waits 3 s for the fault to pass")
        job, refused = run_job(first)
        job.finish()

        say("The fault is not on mi300-b's GPUs")
        job, neighbour = run_job(second)
        job.finish()

        say("The memory is freed, and the fault passes: runner-health history")
        node.gpus[1].leak(0)
        rig.until_verdict("healthy")
        print(rig.cli("history").stdout, end="")
    if (passed, refused, neighbour) != (0, 1, 0):
        raise SystemExit("The demo did not go as it should have.")


if __name__ == "__main__":
    main()
