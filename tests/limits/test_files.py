"""The sizes of the files that we read."""

import json

import pytest

from sim.github import GitHub

KIB, MIB = 1 << 10, 1 << 20


def pad(path, size, filler=b"\n"):
    content = path.read_bytes()
    path.write_bytes(content + filler * (size - len(content)))


def test_config_file(rig, past):
    pad(rig.config, MIB + past)
    assert ("limit of 1 MiB" in rig.cli("config", "--check", expect=2 * past).stderr) == past


@pytest.mark.parametrize("section, limit", [("[runner r{0}]\ndirectory = /srv/r{0}", 128),
                                            ("[disk /srv/d{0}]", 32),
                                            ("[site s{0}]\ncommand = true", 32)])
def test_sections(rig, section, limit, past):
    rig.configure("\n".join(section.format(number) for number in range(limit + past)))
    assert (str(limit) in rig.cli("config", "--check", expect=2 * past).stderr) == past


def test_env_file(rig, node, past):
    pad(rig.add_runner(section="").directory / ".env", MIB + past)
    finding = rig.check("--only", "runner.env").finding("runner.env")
    assert (finding["status"], "limit of 1 MiB" in finding["message"]) == (
        ["ok", "unknown"][past], past)


def test_variables_that_bear_on_health(rig, node, past):
    runner = rig.add_runner(section="")
    (runner.directory / ".env").write_text(
        "GPU_FLAG=".ljust(8 * KIB - 1 + past, "x") + "\n")
    finding = rig.check("--only", "runner.env").finding("runner.env")
    assert ("more than 8 KiB" in finding["message"]) == past


def test_file_of_a_nodes_history(rig, node, past):
    rig.start_daemon()
    (path := rig.folder / "node.json").write_text(json.dumps(rig.history()))
    pad(path, 64 * MIB + past)
    result = rig.cli("history", "--nodes", path, expect=2 * past)
    assert ("larger than 64 MiB" in result.stderr) == past


def test_token_file(rig, past):
    github = GitHub(rig)
    github.add("a", "mi300")
    pad(token := rig.write_secret("token", github.token), 64 * KIB + past)
    rig.configure(f"[github]\nurl = {github.url}/example\ntoken_file = {token}")
    assert ("too large" in rig.cli("fleet", expect=3 * past).stderr) == past


def test_state_file(rig, node, past):
    rig.start_daemon()
    rig.cli("hold", expect=0)
    rig.stop_daemon()
    pad(rig.state_dir / "state.json", 64 * MIB + past)
    report = rig.start_daemon()
    assert report["held"] and ("kept as" in " ".join(report["problems"])) == past
