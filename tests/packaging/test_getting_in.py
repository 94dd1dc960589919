"""The README's two commands, and the playbook, on a node whose runners are already at work."""

import shutil

import pytest

from support.rig import SOURCE
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner]


@pytest.fixture
def machine(rig, bare_machine):
    shutil.copy(SOURCE / "examples/playbook.yml", rig.folder)
    return bare_machine


def start_runners(machine, names):
    runners = [machine.add_runner(name, ROCR_VISIBLE_DEVICES=f"{2 * n},{2 * n + 1}")
               for n, name in enumerate(names)]
    machine.run("systemctl daemon-reload; systemctl -q enable --now " +
                " ".join(runner.unit for runner in runners))
    for runner in runners:
        runner.until_event("poll")
    return runners


def test_two_commands_protect_four_runners_and_harm_none(rig, node, machine):
    runners = start_runners(machine, "abcd")
    end = runners[0].begin_long_job("long")
    machine.run(f"apt-get install -y {rig.folder}/runner-health_*.deb")
    said = machine.run("runner-health enroll --all").stdout
    assert "Runner a is enrolled, and will be restarted after its job" in said
    assert said.count("and was restarted") == 3, said
    assert "enroll" not in machine.run("runner-health status").stdout

    end()
    assert runners[0].result("long")["result"] == "succeeded"
    wait_until(lambda: all(len(runner.events("session")) == 2 for runner in runners), 60)
    for runner in runners:
        runner.queue("next", 'echo "count=$RUNNER_GPU_COUNT"')
    for runner in runners:
        assert runner.result("next")["result"] == "succeeded"
        assert "count=2" in runner.job_log("next")
    node.gpus[7].set_device(open_error=5)
    machine.until_state("d", "withdrawn", timeout=120)


def test_playbook_rolls_out_and_stops_for_a_wrong_arch_or_a_sick_runner(rig, node, machine):
    def play(mode, arch, *options):
        (rig.folder / "variables.yml").write_text(
            f'{{runner_health_mode: {mode}, runner_health_settings: "[gpu]\\narch = {arch}"}}')
        return machine.run(f"cd {rig.folder}; LC_ALL=C.UTF-8 ansible-playbook -i inventory "
                           f"-e @variables.yml playbook.yml {' '.join(options)} </dev/null",
                           check=False, timeout=240)
    (rig.folder / "inventory").write_text("[gpu_runners]\n" + "".join(
        f"{name} ansible_connection=local ansible_become=false\n" for name in ("first", "second")))
    start_runners(machine, "a")
    result = play("observe", "gfx942", "--check", "--limit first")
    assert result.returncode == 0, result.stdout
    assert not (machine.root / "usr/bin/runner-health").exists()

    result = play("observe", "gfx90a")
    assert result.returncode != 0 and "The node is unhealthy" in result.stdout, result.stdout
    assert "[second]" not in result.stdout

    result = play("enforce", "gfx942", "--limit first")
    assert result.returncode == 0, result.stdout
    listener = machine.until_state("a", "idle").runner("a")["listener_pid"]
    for options in ["--check"], []:
        result = play("enforce", "gfx90a", *options)
        assert result.returncode != 0 and "gfx90a" in result.stdout, result.stdout
        assert "[second]" not in result.stdout
    report = machine.status()
    assert (report["mode"], report.runner("a")["state"]) == ("enforce", "idle")
    assert report.runner("a")["listener_pid"] == listener

    node.gpus[0].set_device(open_error=5)
    machine.until_state("a", "withdrawn", timeout=120)
    result = play("observe", "gfx942", "--limit first")
    assert result.returncode != 0 and "These would come back" in result.stdout, result.stdout
    assert machine.run("runner-health enroll --all --mode observe", check=False).returncode == 1
    report = machine.status()
    assert (report["mode"], report.runner("a")["state"]) == ("enforce", "withdrawn")
