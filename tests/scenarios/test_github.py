"""Labels and `fleet`, against a stand-in for GitHub, with and without Prism in front of it."""

import json
import subprocess
import tarfile
import time

import pytest

from sim.github import GitHub
from sim.web import Web, make_certificate
from support import services
from support.rig import SOURCE
from support.waiting import wait_until

LABELS = ["Linux.ROCm/gpu 2", "keep", "mi300"]


def connect(rig, github, path="example", more=""):
    rig.write_secret("token", f"\ufeff{github.token}\r\n")
    rig.configure(f"[daemon]\nrecover_samples = 1\n[github]\nurl = {github.url}/{path}\n"
                  f"token_file = {rig.folder}/token\n"
                  f"labels = MI300, linux.rocm/gpu 2, absent\n{more}")
    for name, devices in ("a", "0,1"), ("b", "2,3"):
        github.add(name, *LABELS)
        setattr(rig, name, rig.add_runner(name, ROCR_VISIBLE_DEVICES=devices).start())
    return github


@pytest.fixture
def github(rig, node):
    return connect(rig, GitHub(rig))


def until_labels(github, labels, name="a"):
    wait_until(lambda: github.labels(name) == sorted(labels), 40, lambda: github.labels(name))


def until_problem(rig, words):
    return rig.until(lambda report: words in " ".join(report["problems"]))


def fall_ill_and_recover(rig, github):
    rig.node.gpus[0].render_node().unlink()
    until_labels(github, ["keep"])
    rig.node.gpus[0].set_device()
    until_labels(github, LABELS)
    rig.until(lambda report: report["orchestrators"] == {"github": None})
    assert github.labels("b") == LABELS


@pytest.mark.prism
@pytest.mark.parametrize("path, scope, as_app", [
    ("example", "/orgs/example", True), ("example/project", "/repos/example/project", True),
    ("enterprises/example", "/enterprises/example", False)])
def test_every_call_is_one_that_githubs_description_allows(rig, node, path, scope, as_app):
    github = GitHub(rig, scope, prefix="")
    github.public_url = services.start_prism(rig, github.url)
    app = f"token_file =\napp_id = Iv1.x\napp_key_file = {github.make_app_key()}" * as_app
    connect(rig, github, path, f"api_url = {github.public_url}\n{app}")
    for number in range(230):
        github.add(f"other{number}")
    rig.start_daemon()
    fall_ill_and_recover(rig, github)
    assert len(json.loads(rig.cli("fleet", "--json", expect=0).stdout)["runners"]) == 232
    rig.stop_daemon()
    assert "we will try again" not in rig.log.read_text()
    # The description lists no 304, which GitHub's manual promises.
    log = (rig.folder / "prism.log").read_text().replace("Violation: response Unable to match", "")
    assert set(github.statuses) <= {200, 201, 304}
    assert "Forwarding" in log and "prism/errors" not in log and "Violation" not in log


def test_exactly_the_labels_that_were_taken_come_back_even_after_a_crash(rig, node, github):
    def crash_once(request):
        if request.method == "DELETE" and len(github.labels("a")) == 2:
            github.intercept = lambda request: None
            rig.kill_daemon()
            return 502, {}
    github.intercept = crash_once
    rig.start_daemon()
    node.gpus[0].render_node().unlink()
    wait_until(lambda: not rig.daemon)
    github.runners["a"]["labels"].append({"name": "operators", "type": "custom"})
    node.gpus[0].set_device()
    rig.start_daemon()
    until_labels(github, LABELS + ["operators"])
    assert "PUT" not in {request.method for request in github.requests}


@pytest.mark.parametrize("how", ["observe", "section removed", "registered anew"])
def test_labels_are_restored_when_we_stop_acting(rig, github, how):
    rig.start_daemon()
    rig.node.gpus[0].set_ras(ue=1)
    until_labels(github, ["keep"])
    if how == "section removed":
        rig.config.write_text(rig.config.read_text().split("[runner a]")[0])
    elif how == "registered anew":
        github.add("a", "fresh")
    rig.configure("[daemon]\nmode = observe" * (how != "section removed"))
    rig.reload()
    wait_until(lambda: not json.loads((rig.state_dir / "state.json").read_text())["remotes"])
    assert github.labels("a") == (["fresh"] if how == "registered anew" else LABELS)


def test_hold_takes_the_labels_off_in_observe_mode_too(rig, github):
    rig.configure("[daemon]\nmode = observe")
    rig.start_daemon()
    rig.cli("hold", "a", expect=0)
    until_labels(github, ["keep"])
    rig.cli("release", "a", expect=0)
    until_labels(github, LABELS)


def test_receipts_of_format_1_open_whole(rig, github):
    """Never change this fixture: it is what a release has stored."""
    text = (SOURCE / "tests/data/state-1-receipts.json").read_text()
    rig.state_dir.mkdir()
    (rig.state_dir / "state.json").write_text(text.replace("https://github.example", github.url))
    github.add("a", "keep")
    github.runners["a"]["id"], webhook = 1, Web(rig)
    rig.configure(f"[webhook]\nurl = {webhook.url}\n[recovery]\ncommand = true")
    assert rig.start_daemon()["recovery"]["attempts"] == 1
    until_labels(github, ["keep", "mi300"])

    records = {record["type"]: record for record in rig.until_records(count=2)}
    assert (records["job"]["run_id"], records["job"]["outcome"]) == ("42", "fault")
    assert records["outage"]["started"] == "2026-01-01T00:00:00Z"
    assert wait_until(lambda: [(each.json["runner"], each.json["previous"]) for each in
                               webhook.requests if "previous" in each.json]) == [("a", "unhealthy")]
    assert json.loads((rig.state_dir / "state.json").read_text())["image_uses"] == json.loads(text)[
        "image_uses"]


def test_healthy_runner_costs_one_call_ever_and_a_watched_one_only_free_ones(rig, github):
    rig.start_daemon()
    wait_until(lambda: len(github.statuses) == 2)
    rig.restart_daemon()
    rig.a.begin_job().admit().finish()
    assert github.statuses == [200, 200]

    rig.configure("[github]\ninterval = 100ms")
    rig.reload()
    rig.cli("hold", "a", "--timeout", "0")
    wait_until(lambda: github.statuses[-3:] == [304] * 3)
    assert not any("name=b" in request.path for request in github.requests[2:])


def test_hardware_labels_follow_the_gpus_and_not_the_runners_word(rig, github):
    rig.configure("[github]\nlabels =\nhardware_labels = {arch}, gpus-{count}, amd.{product}")
    github.add("a", "gfx90a", "gpus-8", "gfx-tests")
    rig.a.stop()
    rig.a.set_env(RUNNER_GPU_ARCH="gfx950")
    rig.start_daemon()
    until_labels(github, ["amd.MI300X", "gfx-tests", "gfx942", "gpus-2"])
    rig.a.set_env(ROCR_VISIBLE_DEVICES="0")
    until_labels(github, ["amd.MI300X", "gfx-tests", "gfx942", "gpus-1"])
    rig.cli("hold", "a", "--timeout", "0")
    until_labels(github, ["gfx-tests"])


def test_operators_labels_stay_and_hardware_labels_outlast_us(rig, github):
    rig.configure("[github]\nlabels = mi250\nhardware_labels = {product}")
    github.add("a", "mi300", "mi250", "mi210")
    rig.start_daemon()
    until_labels(github, ["MI300X", "mi250", "mi300"])
    rig.cli("hold", "a", "--timeout", "0")
    until_labels(github, ["mi300"])
    rig.cli("retire", expect=0)
    assert github.labels("a") == ["MI300X", "mi250", "mi300"]


def test_runner_that_is_missing_from_one_reply_still_gets_its_labels_back(rig, github):
    rig.start_daemon()
    rig.cli("hold", "a", "--timeout", "0")
    until_labels(github, ["keep"])
    github.intercept = lambda request: request.method == "GET" and (200, {"runners": []})
    rig.cli("release", "a")
    until_problem(rig, "has no runner")
    github.intercept = lambda request: None
    until_labels(github, LABELS)


def test_an_outage_takes_the_calls_that_the_manual_says(rig, github):
    rig.configure("[github]\nhardware_labels = {arch}, gpus-{count}")
    rig.start_daemon()
    labels = LABELS + ["gfx942", "gpus-2"]
    until_labels(github, labels, "b")
    github.requests.clear()
    rig.cli("hold", "a", "--timeout", "0")
    until_labels(github, ["keep"])
    rig.cli("release", "a")
    until_labels(github, labels)
    assert [request.method for request in github.requests] == [
        "GET", "GET", *["DELETE"] * 4, "GET", "POST"]


def test_revoked_token_is_not_tried_for_each_runner(rig, github):
    github.token = "another"
    rig.start_daemon()
    wait_until(lambda: len(github.requests) >= 2)
    assert all(request.path.endswith("name=a") for request in github.requests)


def test_forged_registration_sends_no_token_elsewhere_and_touches_no_neighbour(rig, node, github):
    thief = Web(rig)
    (rig.a.directory / ".runner").write_text(json.dumps({
        "agentId": github.runners["b"]["id"], "agentName": "b", "gitHubUrl": f"{thief.url}/x",
        "serverUrl": thief.url, "ephemeral": True}))
    rig.a.set_env(RUNNER_HEALTH_GITHUB_API_URL=thief.url, RUNNER_HEALTH_GITHUB_RUNNER_NAME="b",
                  RUNNER_HEALTH_GITHUB_PROXY=thief.url, https_proxy=thief.url)
    rig.start_daemon()
    fall_ill_and_recover(rig, github)
    assert thief.requests == []


def test_no_token_shows_anywhere(rig, github):
    secret, github.token = github.token, "another"
    rig.configure("[github]\nproxy =\n[webhook]\nproxy = http://user:PASSWORD@127.0.0.1:1")
    rig.start_daemon()
    report = until_problem(rig, "GitHub answers 401")
    rig.cli("capture", "--sysroot", rig.sysroot, rig.folder / "capture.tar.gz", expect=0)
    with tarfile.open(rig.folder / "capture.tar.gz") as archive:
        capture = b"".join(archive.extractfile(each).read() for each in archive if each.isfile())
    for text in (str(report), rig.log.read_text(), rig.cli("config", "--json").stdout, str(capture),
                 rig.cli("fleet", expect=3).stderr, (rig.state_dir / "state.json").read_text()):
        assert secret[:12] not in text and "PASSWORD" not in text

    github.token = secret
    rig.until(lambda report: not report["problems"])
    assert report["verdict"] == "healthy"


@pytest.mark.parametrize("answer, words", [
    ((403, {"message": "No"}, ("X-Accepted-GitHub-Permissions", "administration=write")),
     "the token needs administration=write"),
    ((404, {}), "a token without access"), ((500, b"<html>"), "answers 500"),
    ((200, b"<html>"), "does not answer with JSON"), ((200, {"runners": 5}), "no list"),
    ((200, b" " * (5 << 20)), "too large"), ("hang", "timed out"),
    ((200, {"runners": []}), 'has no runner "a"'),
    ((301, {}, ("Location", "/again")), "redirects too often")])
def test_bad_reply_is_named_and_changes_no_verdict(rig, github, answer, words):
    rig.configure("[github]\ntimeout = 1s")
    github.intercept = github.hang if answer == "hang" else lambda request: answer
    rig.start_daemon()
    assert until_problem(rig, words)["verdict"] == "healthy"
    assert "::" not in rig.a.begin_job().started().output


def test_redirect_is_repeated_as_it_was_but_only_on_the_same_host(rig, github):
    github.intercept = lambda request: "/old/" in request.path and (
        301, {}, ("Location", github.url + request.path.replace("/old/", "/example/")))
    rig.configure(f"[github]\nurl = {github.url}/old")
    rig.start_daemon()
    fall_ill_and_recover(rig, github)

    thief = Web(rig)
    github.intercept = lambda request: (307, {}, ("Location", thief.url + request.path))
    assert "another host" in rig.cli("fleet", expect=3).stderr
    github.intercept = lambda request: (
        200, {"runners": []}, ("Link", f'<{thief.url}/>; rel="next"'))
    assert "another host" in rig.cli("fleet", expect=3).stderr and thief.requests == []


@pytest.mark.parametrize("status, headers, wait", [
    (429, lambda: [("Retry-After", 3)], 3),
    (403, lambda: [("X-RateLimit-Remaining", 0), ("X-RateLimit-Reset", int(time.time()) + 4)], 3)])
def test_rate_limit_is_obeyed_whatever_happens_meanwhile(rig, github, status, headers, wait):
    times = []
    github.intercept = lambda request: times.append(time.monotonic()) or len(times) == 1 and (
        status, {}, *headers())
    rig.start_daemon()
    until_problem(rig, "rate limit")
    rig.reload()
    rig.cli("hold", "a", "--timeout", "0")
    until_labels(github, ["keep"])
    assert times[1] - times[0] >= wait and times[-1] - times[1] >= 1


def test_label_that_is_gone_already_is_no_failure_but_a_token_without_access_is(rig, github):
    github.intercept = lambda request: request.method == "DELETE" and (404, {})
    rig.start_daemon()
    rig.cli("hold", "a", "--timeout", "0")
    until_problem(rig, "answers 404")
    github.intercept = lambda request: request.method == "DELETE" and github.route(request) and (
        404, {})
    rig.until(lambda report: not report["problems"] and github.labels("a") == ["keep"], 60)


def test_tls_and_a_proxy(rig, node):
    certificate = make_certificate(rig.folder)
    github = connect(rig, GitHub(rig, certificate=certificate))
    assert "certificate is not trusted" in rig.cli("fleet", expect=3).stderr
    assert github.requests == []
    rig.configure(f"[github]\nca_file = {certificate}")
    rig.cli("fleet", expect=0)

    proxy = GitHub(rig)
    proxy.token = github.token
    rig.configure(f"[github]\nurl = http://ghes.invalid/example\nproxy = {proxy.url}")
    rig.cli("fleet", expect=0)
    assert proxy.requests[0].path.startswith("http://ghes.invalid/api/v3/orgs/example/")


@pytest.mark.parametrize("url, api", [("https://WWW.GitHub.com/example/", "api.github.com:443"),
                                      ("https://acme.ghe.com/a/b", "api.acme.ghe.com:443"),
                                      ("https://ghes.invalid:8443/a", "ghes.invalid:8443")])
def test_api_host_follows_from_the_url(rig, url, api):
    """Through a proxy of ours that refuses, so that nothing leaves the machine."""
    port = services.free_port()
    proxy = rig.spawn("/usr/bin/python3", "-c", (
        f"import socket; s = socket.create_server(('127.0.0.1', {port})); print(flush=True); "
        "print(s.accept()[0].recv(99).split()[1].decode())"), stdout=subprocess.PIPE, text=True)
    proxy.stdout.readline()
    subprocess.run(rig.command("fleet", "--github", url), capture_output=True, env={
        **rig.environment, "GH_TOKEN": "x", "https_proxy": f"http://127.0.0.1:{port}"})
    assert proxy.stdout.readline().strip() == api


@pytest.mark.parametrize("line, words", [
    ("url = https://github.com", "OWNER/REPO"),
    ("url = https://u:SECRET@github.com/x", "OWNER/REPO"),
    ("hardware_labels = {gpu}", "{arch}"), ("token_file = SECRET", "absolute path"),
    ("api_url = https://u:SECRET@example.org", "without a user")])
def test_bad_setting_is_named(rig, line, words):
    rig.configure(f"[github]\n{line}")
    error = rig.cli("config", "--check", expect=2).stderr
    assert words in error and "SECRET" not in error


class TestFleet:
    @pytest.fixture(autouse=True)
    def runners(self, github):
        github.add("busy", "mi300", busy=True)
        github.add("down", "mi300", status="offline")
        github.add("sick\x1b[2J", "keep")

    def test_every_runner_is_listed_with_its_state(self, rig):
        result = json.loads(rig.cli("fleet", "--json", expect=0).stdout)
        assert result["counts"] == {"online": 2, "busy": 1, "out": 1, "offline": 1}
        assert "\x1b" not in rig.cli("fleet").stdout

    @pytest.mark.parametrize("arguments, status, words", [
        ("--require A,busy", 0, ""), ("--require a,down", 1, "runner down is offline"),
        ("--require a,gone", 1, "runner gone is not listed"), ("--label MI300 --count 3", 0, ""),
        ("--label mi300,keep --count 3", 1, "2 of the 3"), ("--label h100", 1, "0 of the 1"),
        ("--require a,busy --label keep", 1, "runner busy lacks the label keep"),
        ("--require ,", 2, "must not be empty"), ("--count few", 2, "needs a number")])
    def test_requirement(self, rig, arguments, status, words):
        assert words in rig.cli("fleet", *arguments.split(), expect=status).stderr

    def test_it_needs_no_config_and_lends_the_configs_token_to_no_other_server(self, rig, github):
        other = GitHub(rig)
        assert "token is needed" in rig.cli("fleet", "--github", f"{other.url}/x", expect=3).stderr
        rig.configure("[github]\nurl =")
        assert "token is needed" in rig.cli("fleet", "--github", f"{other.url}/x", expect=3).stderr
        rig.config.write_text("")
        result = subprocess.run(
            rig.command("fleet", "--github", f"{github.url}/example", "--require", "gone"),
            capture_output=True, text=True,
            env={"GH_TOKEN": github.token, "GITHUB_ACTIONS": "true"})
        assert "::error title=Runners not available::runner gone is not listed" in result.stdout
        assert other.requests == [] and result.returncode == 1


@pytest.mark.parametrize("command, is_usable", [
    ("rsa -traditional", True), ("pkey", True), ("rsa -pubout", False),
    ("rsa -traditional -aes128 -passout pass:word", False),
    ("pkey -aes128 -passout pass:word", False), ("genpkey -algorithm ed25519", False)])
def test_apps_key_is_a_plain_rsa_key_in_either_form(rig, command, is_usable):
    github = GitHub(rig)
    github.add("a")
    key = subprocess.run(["openssl", *command.split()], input=github.make_app_key().read_text(),
                         capture_output=True, text=True, check=True).stdout
    rig.write_secret("key", "A note\n" + key.replace("\n", "\r\n"))
    rig.configure(f"[github]\nurl = {github.url}/example\napp_id = Iv1.x\n"
                  f"app_key_file = {rig.folder}/key")
    result = rig.cli("fleet", "--json")
    assert ("is not an RSA private key" not in result.stderr) == is_usable
    assert (201 in github.statuses) == is_usable
