"""[webhook]."""

import hashlib
import hmac

import pytest

from sim.web import Web
from support.waiting import wait_until


@pytest.fixture
def hook(rig, node):
    hook = Web(rig)
    rig.configure(f"[webhook]\nurl = {hook.url}/T0/SECRETPATH\n[daemon]\nrecover_samples = 1")
    return hook


def heard(hook, runner="a"):
    events = {request.json["id"]: request.json for request in hook.requests}.values()
    return [event for event in events if event["runner"] == runner]


def words(hook):
    return [event["verdict"] if event["event"] == "verdict" else event["event"]
            for event in heard(hook)]


def test_jobs_and_changes_arrive_in_order_signed_and_with_their_cause(rig, node, hook):
    key = rig.write_secret("key", "two words\r\n")
    rig.configure(f"[webhook]\nsecret_file = {key}")
    rig.leave_listeners_running()
    runner = rig.add_runner().start()
    rig.start_daemon()
    runner.begin_job().admit().finish()
    wait_until(lambda: "job_completed" in words(hook))
    node.gpus[0].render_node().unlink()
    rig.until_verdict("unhealthy")
    assert runner.begin_job().started().status == 1
    wait_until(lambda: len(words(hook)) == 5)

    assert words(hook) == ["healthy", "job_started", "job_completed", "unhealthy", "job_started"]
    _, started, completed, change, refused = heard(hook)
    assert (started["job"]["proceed"], refused["job"]["proceed"]) == (True, False)
    assert (completed["job"]["outcome"], completed["job"]["run_id"]) == ("clean", "101")
    assert change["previous"] == "healthy" and "renderD128" in change["cause"]
    for request in hook.requests:
        assert request.headers["X-Runner-Health-Signature-256"] == "sha256=" + hmac.new(
            b"two words", request.body, hashlib.sha256).hexdigest()


def test_receiver_that_fails_changes_no_verdict_and_misses_nothing(rig, hook):
    hook.answer = lambda request: (503, {})
    runner = rig.add_runner().start()
    rig.start_daemon()
    report = rig.until(lambda report: report["problems"])
    assert report["problems"] == ["webhook: the receiver answers 503"]
    runner.begin_job().admit().finish()
    rig.until_records()
    rig.cli("hold", "a", "--timeout", "0")
    hook.answer = lambda request: (204 if "job" not in request.json else 400, b"")
    rig.until(lambda report: not report["problems"] and len(words(hook)) == 4, 60)
    assert heard(hook)[-1]["held"] and report["verdict"] == "healthy"

    count = len(hook.requests)
    rig.restart_daemon()
    rig.cli("release", "a", expect=0)
    wait_until(lambda: len(words(hook)) == 5)
    assert len(hook.requests) == count + 1
    for text in rig.log.read_text(), rig.cli("config", "--json").stdout, str(report):
        assert "SECRETPATH" not in text


def test_receiver_that_hangs_delays_no_hook(rig, hook):
    hook.answer = hook.hang
    runner = rig.add_runner().start()
    rig.start_daemon()
    wait_until(lambda: hook.requests)
    runner.begin_job().admit().finish()
    assert len(hook.requests) == 1 and rig.status()["problems"] == []


@pytest.mark.unsanitized
def test_queue_is_bounded_and_the_latest_state_arrives(rig, hook):
    hook.answer = lambda request: (503, {})
    rig.configure("[daemon]\ninterval = 1h\n[checks]\n" + "\n".join(
        f"gpu.{name} = off" for name in "open ras link sensors tuning partition".split()))
    for number in range(40):
        rig.add_runner(f"r{number}")
    rig.start_daemon()
    for route in ["hold", "release"] * 15 + ["hold"]:
        rig.request("POST", f"/v1/{route}", {})
    hook.requests.clear()
    hook.answer = lambda request: (200, {})
    rig.reload()

    def latest():
        return {request.json["runner"]: request.json for request in list(hook.requests)}
    wait_until(lambda: len(hook.requests) >= 1000, 90)
    rig.stop_daemon()
    assert len(hook.requests) <= 1001 and len(latest()) == 41
    assert all(event["held"] for event in latest().values())


def test_refusal_within_a_batch_loses_and_repeats_nothing(rig, hook):
    taken, refused = [], []

    def answer(request):
        if len(taken) == 5 and not refused:
            refused.append(request.json["id"])
            return 503, {}
        taken.append(request.json["id"])
        return 200, {}
    hook.answer = answer
    for number in range(20):
        rig.add_runner(f"r{number}")
    rig.start_daemon()
    rig.request("POST", "/v1/hold", {})
    wait_until(lambda: sum(request.json["held"] for request in list(hook.requests)
                           if request.json["id"] in taken) >= 21)
    assert taken == sorted(set(taken), key=lambda name: int(name.split("-")[1]))
    assert refused == [taken[5]]


def test_slack_gets_changes_only_and_nobody_is_pinged(rig, hook):
    rig.configure("[webhook]\nformat = slack")
    runner = rig.add_runner().start()
    rig.start_daemon()
    runner.begin_job().admit().finish()
    rig.cli("hold", "a", "--reason", "<!channel> & <@U1>", "--timeout", "0")
    message, = (request.json for request in wait_until(lambda: hook.requests))
    assert message["text"].startswith("Runner a on ")
    assert message["text"].endswith(" is held: &lt;!channel&gt; &amp; &lt;@U1&gt;")


def test_fault_under_a_hold_is_news(rig, node, hook):
    rig.add_runner()
    rig.start_daemon()
    rig.cli("hold", "a", "--timeout", "0")
    node.gpus[0].render_node().unlink()
    wait_until(lambda: [(event["held"], event["verdict"]) for event in heard(hook)][-1:] == [
        (True, "unhealthy")])


@pytest.mark.parametrize("key", [b"a\0" + bytes(range(200, 230)), b" \xff\x01key\n"])
def test_binary_key_is_used_whole(rig, hook, key):
    rig.configure(f"[webhook]\nsecret_file = {rig.write_secret('key', key)}")
    rig.start_daemon()
    request = wait_until(lambda: hook.requests)[0]
    assert request.headers["X-Runner-Health-Signature-256"] == "sha256=" + hmac.new(
        key, request.body, hashlib.sha256).hexdigest()


def test_address_from_a_file_is_used_and_never_shown(rig, node):
    hook, path = Web(rig), rig.write_secret("url", "SECRETPATH")
    rig.configure(f"[webhook]\nurl_file = {path}")
    rig.start_daemon()
    report = rig.until(lambda report: "must hold the address alone" in str(report["problems"]))
    path.write_text(f"{hook.url}/T0/SECRETPATH\r\n", encoding="utf-8-sig")
    assert wait_until(lambda: hook.requests)[0].path == "/T0/SECRETPATH"
    assert "SECRETPATH" not in str(report) + rig.log.read_text() + rig.cli("config").stdout

    rig.configure(f"url = {hook.url}")
    assert "both a url and a url_file" in rig.cli("config", "--check", expect=2).stderr


@pytest.mark.parametrize("status, reason", [(410, "channel_is_archived"), (403, "invalid_token"),
                                            (404, "no_service")])
def test_slacks_permanent_error_is_shown_and_not_retried(rig, hook, status, reason):
    hook.answer = lambda request: (status, reason.encode())
    rig.configure("[webhook]\nformat = slack")
    rig.start_daemon()
    rig.cli("hold", "--reason", "first", expect=0)
    rig.until(lambda report: f"{status} {reason}" in str(report["problems"]))
    hook.answer = lambda request: (200, b"ok")
    rig.cli("release", expect=0)
    rig.cli("hold", "--reason", "second", expect=0)
    wait_until(lambda: b"second" in hook.requests[-1].body)
    assert sum(b"first" in request.body for request in hook.requests) == 1
    rig.until(lambda report: not report["problems"])
