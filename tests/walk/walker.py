"""Takes each step on the real daemon and in the model, and holds the two against each other."""

import os
import signal
import time

from sim.runner import is_alive
from support.waiting import wait_until
from walk import compare
from walk.bed import Bed
from walk.model import GPUS, N_GPUS, SEEN_BY_HOOK, Model


class Walk:
    def __init__(self, rig, style):
        self.rig, self.style, self.bed, self.model = rig, style, Bed(rig, style), Model()
        self.live, self.jobs, self.n_names = {}, [], 0
        self.is_settled = False  # The daemon has caught up with the last step.
        self.last_word = {}  # Who was barred when the daemon went away.
        self.may_be_stopped, self.may_seem_sick = set(), set()
        self.bed.write_config(self.model)
        rig.start_daemon()
        self.settle()

    def take(self, name, *arguments):
        model = self.model
        if name == "settle":
            self.settle()
            return
        if model.has_latches_in_flux():
            self.is_settled = False
            self.settle()
        getattr(self, name)(*arguments)
        assert not self.rig.daemon or self.rig.daemon.poll() is None, "the daemon has died"
        self.await_drain()
        self.is_settled = False
        self.may_seem_sick |= set(filter(model.has_slow_fault, GPUS))
        self.may_be_stopped |= {key for key in GPUS if model.is_out(key) is not False
                                or any(map(model.has_new_errors, GPUS[key]))}

    def finish(self):
        self.take("up")
        for key in list(self.live):
            self.take("end", key, True)
        self.settle()
        compare.assert_one_record_each(self.rig, self.jobs)

    def await_drain(self):
        was_drained = self.model.is_drained
        self.model.update_drained()
        if self.rig.daemon and self.model.is_drained and not was_drained:
            self.rig.until(lambda report: "node is held" in report.finding("gpu.driver")["message"])

    def settle(self):
        model = self.model
        if not self.rig.daemon or self.is_settled:
            return
        model.read_errors()
        compare.until_none(lambda: compare.differences_from_model(self.bed, model), pace=0.1)
        if self.style == "loop":
            for key in GPUS:
                self.play_loop(key)
        if self.style != "hook" and not (model.has_typo or "node" in model.holds or self.live):
            compare.until_none(lambda: compare.differences_from_check(self.rig, model), pace=0.3)
        self.is_settled = True
        self.may_seem_sick = set(filter(model.has_slow_fault, GPUS))

    def play_loop(self, key):
        """Does what `while runner-health wait; do ./run.sh; done` would."""
        runner, is_out = self.bed.runners[key], self.model.is_out(key)
        if is_out is False:
            wait_until(lambda: not self.bed.has_listener(key) or runner.state() != "T",
                       explain=lambda: f"{key} stays paused")
        if self.bed.has_listener(key):
            return
        assert key not in self.live, f"{key} was ended during a job"
        assert key in self.may_be_stopped, f"{key} was ended for no reason"
        if key in self.model.enrolled and is_out is not None:
            self.rig.cli("wait", self.bed.names[key], "--timeout", "1s" if is_out else "20s",
                         expect=int(is_out))
        if is_out is False:
            runner.stop()
            runner.start()
            self.may_be_stopped.discard(key)
            if key in self.model.enrolled:
                self.rig.until_state(self.bed.names[key], "idle")

    def command(self, *words):
        result = self.rig.cli(*words)
        assert result.returncode != 2, result
        return result

    # Faults.

    def fault(self, kind, at, on):
        faults = self.model.faults
        # The stand-in's jobs need their files, and so do the other faults of that disk.
        if (on == ((kind, at) in faults) or (kind == "readonly" and at in self.live)
                or (kind in ("full", "arch") and ("readonly", at) in faults)):
            return
        (faults.add if on else faults.remove)((kind, at))
        self.bed.set_fault(kind, at, on)

    def ecc(self, gpu):
        # What `clear` forgives of errors that nobody has read yet is left open.
        if self.rig.daemon and not self.model.is_drained:
            self.model.errors[gpu] += 1
            self.bed.gpus[gpu].set_ras(ue=self.model.errors[gpu])

    # An operator's commands.

    def hold(self, what):
        """It may succeed only where no job runs, and none can start."""
        model = self.model
        if not self.rig.daemon or (what in GPUS and what not in model.enrolled):
            return
        covered = model.covered_by(what)
        must_fail = any(key in model.busy or (key not in model.enrolled
                                              and self.bed.has_listener(key)) for key in covered)
        self.rig.cli("hold", *self.bed.arguments_for(what), "--timeout",
                     "0" if must_fail else "25s", expect=int(must_fail))
        model.holds.add(what)

    def release(self, what):
        model = self.model
        if what not in model.holds or (what in GPUS and what not in model.enrolled):
            return
        said = self.command("release", *self.bed.arguments_for(what)).stderr
        if self.rig.daemon or "is lifted" in said:
            model.holds.remove(what)
            self.note_last_word()
        else:
            # Without a daemon, only what keeps a runner out can be lifted.
            assert not model.covered_by(what) & model.enrolled, said

    def clear(self, gpu):
        if "node" in self.model.holds:
            return
        said = self.command("clear", *self.bed.arguments_for(gpu)).stderr
        if self.rig.daemon or "is lifted" in said:
            self.model.clear(gpu)
            self.note_last_word()

    def accept(self):
        """The GPUs have not changed, so this must forgive nothing."""
        if self.rig.daemon and "node" not in self.model.holds:
            self.rig.cli("clear", "--accept", expect=0)

    def ignore(self, check, gpu, on):
        if self.rig.daemon:
            self.command("ignore", check, *self.bed.arguments_for(gpu),
                         "--for", "1h" if on else "0")
            self.model.ignore(check, gpu, on)

    # The config.

    def can_reconfigure(self):
        return self.rig.daemon and not self.model.has_typo

    def set_mode(self, mode):
        if self.can_reconfigure():
            self.command("mode", mode)
            self.model.mode = mode

    def reload(self):
        self.bed.write_config(self.model)
        if self.rig.daemon:
            assert (self.rig.cli("reload").returncode == 0) != self.model.has_typo

    def typo(self, on):
        self.model.has_typo = on
        self.reload()

    def set_enrolled(self, key, on):
        if self.can_reconfigure():
            (self.model.enrolled.add if on else self.model.enrolled.discard)(key)
            self.reload()

    def rename(self, key):
        if self.can_reconfigure() and key in self.model.enrolled:
            self.n_names += 1
            self.bed.names[key] = f"{key}{self.n_names}"
            self.reload()

    # The daemon's life, and the node's.

    def note_last_word(self):
        self.last_word = {key: self.model.is_barred(key) for key in GPUS}

    def down(self, how):
        if self.rig.daemon:
            (self.rig.kill_daemon if how == "kill" else self.rig.stop_daemon)()
            self.note_last_word()

    def up(self):
        if not self.rig.daemon:
            self.rig.start_daemon()
            self.model.is_drained = "node" in self.model.holds

    def bounce(self):
        self.down("kill")
        self.up()

    def reboot(self):
        self.down("kill")
        for job in self.live.values():
            job.orders.close()
        self.live.clear()
        for runner in self.bed.runners.values():
            runner.stop()
        for number in range(N_GPUS):
            self.fault("leak", number, False)
            self.bed.gpus[number].set_ras()
        self.model.reboot()
        self.bed.renew_boot_id()
        self.up()
        for runner in self.bed.runners.values():
            runner.start()

    # Jobs.

    def expects_refusal(self, key):
        """None where either is right, since the daemon may not have caught up."""
        model, faults = self.model, self.model.faults_of(key)
        if not self.rig.daemon:
            return self.last_word[key]
        if model.is_barred(key) or key not in model.enrolled or model.mode != "enforce":
            return model.is_barred(key)
        if faults & SEEN_BY_HOOK:
            return True
        if self.is_settled or not (faults or key in self.may_seem_sick):
            return bool(faults)
        return None

    def can_take_job(self, key):
        if key in self.live or ("readonly", key) in self.model.faults:
            return False
        if self.style != "loop":
            return True
        self.settle()
        return (self.bed.has_listener(key) and self.bed.runners[key].state() != "T"
                and self.model.is_out(key) is not None)

    def start(self, key, crash_after_seconds):
        if not self.can_take_job(key):
            return
        expected, driver = self.expects_refusal(key), self.bed.driver
        run_id, is_seen = str(1000 + len(self.jobs)), bool(self.rig.daemon)
        job = self.live[key] = self.bed.runners[key].begin_job(GITHUB_RUN_ID=run_id)
        self.jobs.append(job)
        self.model.busy.add(key)
        finish_hook = job.begin_started()
        if crash_after_seconds is not None and is_seen:
            time.sleep(crash_after_seconds)  # The crash is meant to come at any point of the hook.
            self.bounce()
            # The hook asks the next daemon, or has found none and goes by the last word.
            is_seen, expected = False, expected if expected == self.model.is_barred(key) else None
        result = finish_hook()

        job.run_id, job.litter = run_id, []
        job.was_refused = is_seen and result.status != 0
        job.is_owed = is_seen and key in self.model.enrolled
        if job.is_owed:
            # The hook does not wait for this save. A crash before it may lose the job's record.
            state = self.rig.state_dir / "state.json"
            wait_until(lambda: state.exists() and f'"{run_id}"' in state.read_text())
        job.n_tests_before = None
        if driver and is_seen and result.status == 0:
            job.n_tests_before = len(driver.sessions)
            assert not any(is_alive(each.pid) for each in driver.live()), "a test meets a job"
        assert expected in (None, result.status != 0), f"{key}: {result.output}"
        if result.status != 0:
            self.end(key, True)

    def litter(self, key):
        if job := self.live.get(key):
            job.litter.append(job.spawn(detached=True))

    def end(self, key, with_hook):
        if not (job := self.live.pop(key, None)):
            return
        assert is_alive(job.pid) and self.bed.has_listener(key), "a job was harmed"
        assert all(map(is_alive, job.litter)), "a live job's process was ended"
        if job.n_tests_before is not None:
            assert not any(session.seeds for session in
                           self.bed.driver.sessions[job.n_tests_before:]), "a test ran beside a job"
        (job.finish if with_hook else job.end)()
        self.model.busy.remove(key)
        if self.rig.daemon and self.model.is_cleaned_up_after(key):
            compare.until_none(lambda: list(filter(is_alive, job.litter)), pace=0.01)
        for pid in filter(is_alive, job.litter):
            os.kill(pid, signal.SIGKILL)
