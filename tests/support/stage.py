"""A simulated node on which the demo and the manual's examples are played."""

import re
import shlex
import subprocess
import threading

from sim.runner import read_variables
from support.rig import SOURCE, Rig

# What depends on the machine, on its speed or on the date.
VARYING = re.compile(r"\d{4}-?\d\d-?\d\dT[\d:.]+Z|[\d.]+ m?s\b|\d+\.\d+%?(?=\s)|(?m:^Node \S+$)|"
                     r"\d+ ok and \d+ skipped|(?<=Versions: kernel )\S+")


class Stage(Rig):
    """Has four GPUs. `transcript` is what an operator, or a job's author, has been shown."""

    def __init__(self):
        super().__init__()
        self.transcript, self.is_over = "", threading.Event()
        self.gpus = self.simulate(count=4).gpus
        self.configure("[local]\nquiet_time = 100ms\n[recovery]\nsettle = 100ms\n"
                       "[job]\nwait = 3s\nhelp_url = https://ci.example.org/help")

    def open(self, *gpu_lists):
        """Starts the daemon and a runner for each list of GPUs, and returns the runners."""
        runners = [self.add_runner(f"mi300-{letter}", ROCR_VISIBLE_DEVICES=gpus)
                   for letter, gpus in zip("ab", gpu_lists or ("0,1", "2,3"))]
        self.start_daemon()
        for runner in runners:
            thread = threading.Thread(target=self.keep_running, args=(runner,))
            thread.start()
            self.cleanups.callback(thread.join)
        self.cleanups.callback(self.is_over.set)
        self.until_all("idle", *runners)
        return runners

    def keep_running(self, runner):
        """Plays the manual's loop for a runner that has no unit."""
        def has_exited(process):
            while process.poll() is None and not self.is_over.wait(0.01):
                pass
            return not self.is_over.is_set()

        while True:
            with subprocess.Popen(self.command("wait", runner.name), env=self.environment,
                                  stderr=subprocess.DEVNULL) as gate:
                if not has_exited(gate):
                    return gate.kill()
            runner.variables = read_variables(runner.directory / ".env")
            has_exited(runner.start().listener)
            runner.stop()

    def until_all(self, state, *runners):
        self.until(lambda report: not report.findings("runner.service", "warn") and all(
            report.runner(runner.name)["state"] == state for runner in runners))

    def show(self, text):
        """Paths are shown as they would be on a real node."""
        for here, there in ((self.state_dir, "/var/lib/runner-health"), (self.sysroot, ""),
                            (self.config.parent, "/etc/runner-health"), (self.folder, "/home/ci")):
            text = text.replace(str(here), there)
        print(text, flush=True)
        self.transcript += text + "\n"

    def show_job_log(self, output):
        """GitHub shows a workflow command as an annotation, with its title above its text."""
        self.show(re.sub(r"(?m)^::\w+ title=(.*?)::", r"\n\1\n", output))

    def enter(self, line, expect=0):
        """Runs a command line as the manual has it, and returns its output."""
        script = line.removeprefix("sudo ").replace("runner-health", shlex.join(self.command()), 1)
        result = subprocess.run(["bash", "-c", script], env=self.environment, cwd=self.folder,
                                text=True, timeout=90, stdin=subprocess.DEVNULL,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.show(f"$ {line}\n{result.stdout}")
        assert result.returncode == expect, result
        return result.stdout


def examples(page, heading=""):
    """The blocks of output on a page, or under one of its headings."""
    text = (SOURCE / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"(?s)```(?:console|text)\n(.*?)```", text)


def missing_from(transcript, blocks):
    """Each command of the blocks, with its output, that the transcript lacks. A line of three dots
    stands for any lines, and white space does not count."""
    def essence(text):
        return "".join(VARYING.sub("", text).split())

    def is_in(example, printed):
        pieces = re.split(r"(?m)^ *\.\.\.$", example)
        pattern = ".*".join(re.escape(essence(piece)) for piece in pieces)
        return (re.fullmatch if example.startswith("$") else re.search)(pattern, essence(printed))

    assert blocks
    commands = re.compile(r"(?m)^(?=\$ |==== )")
    return [example for block in blocks for example in filter(None, commands.split(block))
            if not any(is_in(example, printed) for printed in commands.split(transcript))]
