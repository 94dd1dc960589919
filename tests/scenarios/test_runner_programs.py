"""runner.service: a runner whose own programs are missing, or cannot be run."""

import shutil

import pytest

from sim.node import put


def install_nodes(folder, *versions):
    for version in versions:
        put(program := folder / f"node{version}/bin/node", "#!/bin/sh")
        program.chmod(0o755)


@pytest.fixture
def runner(rig, node):
    runner = rig.add_runner()
    install_nodes(runner.directory / "externals", 20, 24)
    return runner.start()


def start_sound(rig):
    rig.start_daemon()
    rig.until_finding("runner.service", "ok")
    rig.until_verdict("healthy")


LOSSES = {
    "externals": (lambda folder: shutil.rmtree(folder / "externals"), "node20/bin/node"),
    "one Node": (lambda folder: shutil.rmtree(folder / "externals/node24"), "node24/bin/node"),
    "mode": (lambda folder: (folder / "bin/Runner.Worker").chmod(0o644), "Permission denied"),
    "content": (lambda folder: (folder / "externals/node20/bin/node").write_text(""), "format"),
}


@pytest.mark.parametrize("lose, words", LOSSES.values(), ids=LOSSES)
def test_runner_that_loses_a_program_is_out_until_it_is_back(rig, runner, lose, words):
    start_sound(rig)
    lose(runner.directory)
    assert words in rig.until_finding("runner.service", "fail")["message"]
    rig.until_state("a", "withdrawn")
    rig.restart_daemon()
    rig.until_finding("runner.service", "fail")
    install_nodes(runner.directory / "externals", 20, 24)
    (runner.directory / "bin/Runner.Worker").chmod(0o755)
    rig.until_verdict("healthy")


def test_program_that_never_worked_only_warns(rig, runner):
    (runner.directory / "externals/node24/bin/node").chmod(0o644)
    assert "node24" in rig.check().finding("runner.service", "warn")["message"]


def test_runner_without_any_node_warns_and_is_still_told_that_it_has_no_listener(rig, node):
    shutil.rmtree(rig.add_runner().directory / "externals")
    assert [finding["message"] for finding in rig.check().findings("runner.service", "warn")
            if "no Node" in finding["message"] or "no listener" in finding["message"]] == [
        "it has no Node in externals, so no action in JavaScript runs",
        "no listener is running, and we did not stop it"]


def test_clear_accepts_a_node_that_was_removed_on_purpose(rig, runner):
    rig.leave_listeners_running()
    start_sound(rig)
    shutil.rmtree(runner.directory / "externals/node20")
    rig.until_finding("runner.service", "fail")
    rig.cli("clear", "runner.service", expect=0)
    assert rig.check("--state-dir", rig.state_dir).finding("runner.service")["status"] == "ok"


def test_self_update_takes_nothing_out_though_it_drops_a_node(rig, runner):
    """The steps are those of the runner's update.sh. Each is judged with the daemon's memory."""
    folder = runner.directory
    start_sound(rig)
    rig.stop_daemon()
    shutil.copytree(folder / "bin", folder / "bin.2.2", copy_function=shutil.copy)
    install_nodes(folder / "externals.2.2", 24)
    for step in (lambda: (folder / "externals").rename(folder / "externals.2.1"),
                 lambda: (folder / "bin").rename(folder / "bin.2.1"),
                 lambda: (folder / "bin").symlink_to("bin.2.2"),
                 lambda: (folder / "externals").symlink_to("externals.2.2")):
        step()
        assert rig.check("--state-dir", rig.state_dir).findings("runner.service", "fail") == []

    runner.stop()
    runner.start()
    start_sound(rig)
    shutil.rmtree(folder / "externals.2.2/node24")
    rig.until_finding("runner.service", "fail")


def test_runner_that_someone_else_stopped_is_not_kept_from_being_unpacked(rig, runner):
    start_sound(rig)
    runner.stop()
    rig.until_state("a", "down")
    shutil.rmtree(runner.directory / "externals")
    report = rig.until(lambda report: "any more" in report.finding("runner.service")["message"])
    assert report.finding("runner.service")["status"] == "warn"
    assert rig.check("--state-dir", rig.state_dir)["verdict"] == "healthy"
