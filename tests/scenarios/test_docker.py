"""Finding a runner's engine, and its client's config. system/test_docker.py has a real engine."""

import os
import hashlib
import json
import time

import pytest

from support.waiting import wait_until


@pytest.fixture
def engine(rig, node):
    return rig.add_engine()


def write_config(runner, content):
    folder = runner.directory / ".docker"
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_bytes(content)
    return folder


@pytest.mark.parametrize("offered, used", [("1.41", "1.41"), ("1.53", "1.44")])
def test_api_version_is_agreed(rig, engine, offered, used):
    engine.api = offered
    rig.add_runner(DOCKER_HOST=engine.host)
    assert "Docker 26.1.5" in rig.check().finding("docker.engine", "ok")["message"]
    assert set(engine.requests) == {"/_ping", *(f"/v{used}/{path}" for path in (
        "version", "info", "containers/json?all=1", "networks"))}


def test_each_runner_is_judged_on_its_own_engine(rig, engine):
    remote = rig.add_engine("remote", tcp=True)
    rig.add_runner("a", DOCKER_HOST=engine.host)
    rig.add_runner("b", DOCKER_HOST=remote.host)
    engine.status = 500
    report = rig.check()
    assert report.verdicts() == {"a": "unhealthy", "b": "healthy"}
    assert "status 500" in report.finding("docker.engine", "fail")["message"]


def test_context_is_followed_unless_docker_host_is_set(rig, engine):
    runner = rig.add_runner().start()
    folder = write_config(runner, b'{"currentContext": "rootless"}')
    assert 'context "rootless"' in rig.check().finding("docker.engine", "fail")["message"]

    meta = folder / "contexts/meta" / hashlib.sha256(b"rootless").hexdigest()
    meta.mkdir(parents=True)
    (meta / "meta.json").write_text(json.dumps({"Endpoints": {"docker": {"Host": engine.host}}}))
    assert engine.host in rig.check().finding("docker.engine", "ok")["message"]

    runner.stop()
    runner.set_env(DOCKER_HOST=f"unix://{rig.folder}/none", DOCKER_CONTEXT="rootless")
    assert "/none" in rig.check().finding("docker.engine", "fail")["message"]


@pytest.mark.parametrize("request_name, words", [("_ping", "a ping within 200 ms"),
                                                 ("version", "containerd may be dead")])
def test_hung_engine_is_a_finding(rig, engine, request_name, words):
    engine.hangs.add(request_name)
    rig.configure("[docker]\ntimeout = 200ms")
    rig.add_runner(DOCKER_HOST=engine.host)
    assert words in rig.check().finding("docker.engine", "fail")["message"]


@pytest.mark.parametrize("body", [b"<html>", b" " * (17 << 20)], ids=["not JSON", "huge"])
def test_malformed_reply_is_a_finding(rig, engine, body):
    engine.raw["version"] = body
    rig.add_runner(DOCKER_HOST=engine.host)
    assert "/version" in rig.check().finding("docker.engine", "fail")["message"]


@pytest.mark.parametrize("content, problem", [
    (b"", None), (b"{} and more", None), (b'{"auths": {"r": {"auth": "dTpw"}}}', None),
    (b'{"auths": {"r": {"auth": "c2VjcmV0', "not valid JSON"), (b"[]", "not a JSON object"),
    (b"\xef\xbb\xbf{}", "byte order mark"), (b'{"auths": {"r": {"auth": "c2VjcmV0"}}}', "login")])
def test_client_config_is_judged_as_the_client_does(rig, engine, content, problem):
    write_config(rig.add_runner(DOCKER_HOST=engine.host).start(), content)
    report = rig.check()
    finding = report.finding("docker.config")
    assert finding["status"] == ("warn" if problem else "ok")
    assert (problem or "is valid") in finding["message"] and "c2VjcmV0" not in str(report)


@pytest.mark.root
def test_client_config_left_by_root_is_unreadable(rig, engine):
    runner = rig.add_runner(uid=4200, DOCKER_HOST=engine.host).start()
    (write_config(runner, b"{}") / "config.json").chmod(0o600)
    assert "Permission denied" in rig.check().finding("docker.config", "warn")["message"]


def test_only_hooks_make_new_connections_so_that_few_can_cross_a_stop_of_the_engine(rig, node):
    engine = rig.add_engine()
    runner = rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.leave_listeners_running()
    rig.start_daemon()

    def assert_one_for_each_hook():
        rig.until_finding("docker.engine", "ok")
        rig.until_finding("docker.leftovers", "ok")
        connections, requests = len(engine.connections), len(engine.requests)
        started = time.monotonic()
        for _ in range(10):
            runner.begin_job().admit().finish()
        by_rounds = 1 + (time.monotonic() - started) // 10
        assert len(engine.requests) > requests + 50
        assert 20 <= len(engine.connections) - connections <= 20 + by_rounds

    assert_one_for_each_hook()
    engine.stop()
    rig.until_finding("docker.engine", "fail")
    engine.start()
    assert_one_for_each_hook()


@pytest.mark.parametrize("seen_by", ["hook", "round"])
def test_engine_that_accepts_no_new_connection_fails_until_it_does_again(rig, engine, seen_by):
    """As dockerd does when it has run out of descriptors."""
    rig.configure("[docker]\ntimeout = 1s" + "\n[daemon]\ninterval = 1h" * (seen_by == "hook"))
    rig.leave_listeners_running()
    runner = rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    rig.until_finding("docker.leftovers", "ok")
    engine.server.shutdown()
    if seen_by == "round":
        rig.until_finding("docker.engine", "fail", timeout=30)
    for _ in range(2):
        job = runner.begin_job()
        assert "Cause: docker.engine" in job.started().output
        job.end()
    engine.accept()
    runner.begin_job().admit()


def test_runners_of_one_user_keep_only_a_few_connections_each(rig, node):
    """The kernel counts them against the descriptors that the user's jobs may pass."""
    engine, count = rig.add_engine(), 32
    for number in range(count):
        rig.add_runner(f"r{number}", DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    rig.until(lambda report: len(report.findings("docker.leftovers", "ok")) == count ==
              len(report.findings("docker.engine", "ok")))

    # Every sixth round also opens a connection for each runner, and closes it at once.
    def kept():
        return sum(connection.fileno() >= 0 for connection in engine.connections)
    wait_until(lambda: 3 * count <= kept() < 4 * count, explain=kept)


@pytest.mark.root
def test_group_of_roots_engine_is_not_advised_beside_a_rootless_one(rig, node):
    roots, own = rig.add_engine("roots.sock"), rig.add_engine("docker.sock")
    os.chown(rig.folder / "roots.sock", 0, 4300)
    (rig.folder / "roots.sock").chmod(0o660)
    rig.add_runner(uid=4200, DOCKER_HOST=roots.host, XDG_RUNTIME_DIR=rig.folder).start()
    assert f"DOCKER_HOST={own.host}" in rig.check().finding("docker.engine", "fail")["advice"]
    own.stop()
    assert "gid 4300" in rig.check().finding("docker.engine", "fail")["advice"]
