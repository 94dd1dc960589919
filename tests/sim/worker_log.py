"""The log that a worker keeps in _diag, in the real runner's wording."""

import json
import os
import time

COMMIT = "0123456789abcdef0123456789abcdef01234567"
CONTEXT_KEYS = "sha", "repository", "run_id", "run_attempt", "workflow", "event_name", "server_url"


def line(source, text, when=None, level="INFO"):
    return f"[{time.strftime('%Y-%m-%d %H:%M:%SZ', time.gmtime(when))} {level:4} {source}] {text}\n"


class WorkerLog:
    """The first page is made by the first write."""

    def __init__(self, runner, variables):
        self.runner, self.began = runner, time.time()
        self.variables = {"GITHUB_SHA": COMMIT, "GITHUB_EVENT_NAME": "push", **variables}
        self.path, self.step, self.state, self.has_steps = None, None, "", False

    def roll_over(self):
        """Real workers are too slow to make two pages in a second, so ours take later names."""
        folder, when = self.runner.directory / "_diag", time.time()
        folder.mkdir(exist_ok=True)
        while (path := folder / time.strftime("Worker_%Y%m%d-%H%M%S-utc.log",
                                              time.gmtime(when))).exists():
            when += 1
        path.touch()
        if self.runner.uid is not None:
            for each in folder, path:
                os.chown(each, self.runner.uid, self.runner.uid)
        self.path = path

    def opening(self):
        pairs = [{"k": key, "v": str(self.variables[f"GITHUB_{key.upper()}"])}
                 for key in CONTEXT_KEYS]
        message = json.dumps({"contextData": {"github": {"t": 2, "d": pairs}}}, indent=2)
        return (line("Worker", "Version: 2.324.0", self.began)
                + line("Worker", f"Job message:\n {message}", self.began))

    def write(self, text):
        if not self.path:
            # A file's date lags by up to a tick, and must not be before the worker's start.
            time.sleep(max(0, self.began + 0.02 - time.time()))
            self.roll_over()
            text = self.opening() + text
        with open(self.path, "a", errors="surrogateescape") as file:
            file.write(text)

    def begin_step(self, name, when):
        self.step, self.has_steps = name, True
        self.write(line("StepsRunner", f"Processing step: DisplayName='{name}'", when))

    def end_step(self, name, result, exit_code):
        if not self.step:
            self.begin_step(name, self.began)
        self.step, self.state = None, "Canceled" if result == "Canceled" else self.state or result
        verb = "Update" if result == "Failed" else "No need for updating"
        self.write(line("ProcessInvokerWrapper", f"Finished process 4242 with exit code "
                        f"{exit_code}, and elapsed time 00:00:00.0123456.")
                   + line("StepsRunner", f"Step result: {result}")
                   + line("StepsRunner", f"{verb} job result with current step result '{result}'.")
                   + line("StepsRunner", f"Current state: job state = '{self.state}'"))

    def fail_set_up(self):
        self.write(line("JobRunner", "Job initialize failed.", level="ERR"))

    def is_between_steps(self):
        """A step that is left open stands for a worker that was killed."""
        return self.has_steps and not self.step and self.path.is_file()

    def begin_completed_hook(self):
        if self.is_between_steps():
            self.write(line("StepsRunner", "Processing step: DisplayName='Complete runner'"))

    def close(self):
        if self.is_between_steps():
            self.write(line("JobRunner", "Job result after all job steps finish: "
                            + (self.state or "Succeeded")))
