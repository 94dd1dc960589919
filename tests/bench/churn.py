"""The daemon's memory while ephemeral runners come and go, each a pod with a name of its own."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from bench.timing import memory_mib
from sim.runner import Runner
from support.pod import Pod
from support.rig import Rig

RUNNERS, STAGES = 20_000, 10
JOB = ("bin/Runner.Listener -c 'bin/Runner.Worker -c \"$ACTIONS_RUNNER_HOOK_JOB_STARTED && "
       "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED; exit\"; exit'")


def serve_pods(rig, runner, gpu, numbers):
    for number in numbers:
        pod = Pod(rig, [gpu])
        variables = {**rig.hook_variables, "PATH": os.defpath, "GITHUB_ENV": os.devnull,
                     "GITHUB_REPOSITORY": "example/project", "GITHUB_RUN_ID": str(number)}
        job = subprocess.run(["sh", "-c", pod.wrap(JOB, runner.directory)], env=variables,
                             text=True, capture_output=True)
        assert job.returncode == 0 and "::warning" not in job.stdout, job
        pod.remove()


def main():
    print("\nEphemeral runners   PSS, MiB   private, MiB")
    with Rig() as rig, ThreadPoolExecutor() as pool:
        gpus = rig.simulate().gpus
        rig.configure("[daemon]\ninterval = 10s\n[job]\nwait = 20s\n"
                      f"[kubernetes]\npods = yes\nkubelet_socket = {rig.folder}/none")
        runners = [Runner(rig.folder / f"r{gpu.index}", "arc") for gpu in gpus]
        rig.start_daemon()
        step = RUNNERS // STAGES
        for done in range(step, RUNNERS + 1, step):
            numbers = range(done - step, done)
            for lane in [pool.submit(serve_pods, rig, runner, gpu, numbers[gpu.index::len(gpus)])
                         for runner, gpu in zip(runners, gpus)]:
                lane.result()
            rig.until(lambda report: not report["runners"], 120)
            rig.until_records("--run", str(done - 1))
            print("{:17,} {:10.1f} {:14.2f}".format(done, *memory_mib(rig)), flush=True)
