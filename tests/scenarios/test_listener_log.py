"""What a listener's log must say before it is ended. The lines are worded as in the source of
runner 2.336.0, for both message flows; system/ has the real runner, which has only the newer."""

import os
import signal
import time

import pytest

JOB, NEXT = "1" * 36, "2" * 36
CREDENTIALS = ["CredentialManager] GetCredentialProvider", "CredentialManager] Creating type OAuth",
               "CredentialManager] Creating credential type: OAuth"]
TOKEN = ["RSAFileKeyManager] Loading RSA key parameters from file x",
         "GitHubActionsService] AAD Correlation ID for this token request: Unknown"]
START = ["BrokerMessageListener] Attempt to create session.", *CREDENTIALS, *TOKEN,
         "BrokerMessageListener] Session created."]
OLDER_START = ["MessageListener] Loading Credentials", *CREDENTIALS,
               "MessageListener] Session created."]
ACKNOWLEDGE = ["BrokerMessageListener] Acknowledging runner request 'd6a4'."]
MESSAGE = ["MessageListener] Message '7' received from session '5a1e'."]


def acquired(job):
    return [f"JobDispatcher] Job request 0 for plan {'0' * 36} job {job} received.",
            f"JobDispatcher] Start renew job request 0 for job {job}."]


def started(job):
    return [f"JobDispatcher] Send job request message to worker for job {job}."]


def finished(job):
    return [f"JobDispatcher] finish job request for job {job} with result: Succeeded",
            f"JobDispatcher] Stop renew job request for job {job}.",
            "BrokerMessageListener] Get messages has been cancelled using local token source. "
            "Continue to get messages with new status."]


# A number in a story is the age in seconds of the lines that follow it. They start at 4.
WITH_OFFER = {
    "acknowledging": START + ACKNOWLEDGE,
    "acquiring, without an acknowledgement": START + CREDENTIALS + TOKEN,
    "acquiring for 100 s": [100] + START + CREDENTIALS + TOKEN,
    "backing off": START + CREDENTIALS + TOKEN + ["RunServer] Back off 12.5 seconds before next"],
    "at its first renewal": START + CREDENTIALS + acquired(JOB) + TOKEN,
    "acquiring as the last job ends": START + acquired(JOB) + started(JOB) + CREDENTIALS +
    finished(JOB),
    "renewing as the last job ends": START + acquired(JOB) + started(JOB) + acquired(NEXT) +
    finished(JOB),
    "in a log that has just been rotated": TOKEN,
    "older flow, with a message": OLDER_START + CREDENTIALS + MESSAGE + TOKEN,
    "older flow, with the whole job": OLDER_START + MESSAGE + [
        "Runner] Received job message of length 9 from service"],
}
WITHOUT = {
    "refreshing its token": START + TOKEN,
    "refreshing its token after a job": START + CREDENTIALS + acquired(JOB) + started(JOB) +
    finished(JOB) + TOKEN,
    "reconnecting": START + ["BrokerMessageListener] Reload credentials."] + CREDENTIALS + TOKEN,
    "after another runner got the job": START + CREDENTIALS + ["Runner] Skipping message Job. 409"],
    "after a failed first renewal": START + acquired(JOB) + [
        f"JobDispatcher] Unable to renew job request for job {JOB} for the first time"],
    "after an offer that lapsed": [130] + START + ACKNOWLEDGE,
    "refreshing its token after one that lapsed": [200] + START + ACKNOWLEDGE + [4] + TOKEN,
    "older flow, polling": OLDER_START + CREDENTIALS * 3,
    "older flow, after a message that is no job": OLDER_START + MESSAGE + [
        "Runner] Received ForceTokenRefreshMessage"] + CREDENTIALS,
    "older flow, polling since an offer that lapsed": [650] + OLDER_START + MESSAGE + [
        line for age in range(604, 0, -50) for line in (age, *CREDENTIALS)],
}


def write_log(runner, story):
    path, when, text = runner.directory / "_diag/Runner_1.log", time.time() - 4, ""
    for line in story:
        if isinstance(line, int):
            when = time.time() - line
        else:
            text += f"[{time.strftime('%F %TZ', time.gmtime(when))} INFO {line}\n"
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.utime(path, (when, when))


@pytest.fixture
def runner(rig, node):
    runner = rig.add_runner().start()
    rig.start_daemon()
    return runner


@pytest.mark.parametrize("story", WITH_OFFER.values(), ids=WITH_OFFER)
def test_listener_with_an_offer_is_spared_until_that_ends(rig, runner, story):
    write_log(runner, story)
    rig.cli("hold", "a", "--timeout", "700ms", expect=1)
    assert runner.state() == "S"
    write_log(runner, START)
    rig.cli("hold", "a", "--timeout", "20s", expect=0)


@pytest.mark.parametrize("story", WITHOUT.values(), ids=WITHOUT)
def test_listener_without_one_is_ended(rig, runner, story):
    write_log(runner, story)
    rig.cli("hold", "a", "--timeout", "20s", expect=0)
    assert runner.listener.poll() is not None


def test_listener_that_has_no_session_is_neither_idle_nor_ok(rig, runner):
    refused = START[:-1] + ["BrokerMessageListener] Catch exception during create session."]
    write_log(runner, refused)
    assert "has no session" in rig.until_finding("runner.service", "warn")["message"]
    assert rig.status().runner("a")["state"] == "connecting"
    write_log(runner, refused + START)
    rig.until_finding("runner.service", "ok")
    assert rig.status().runner("a")["state"] == "idle"


POLL_FAILED = ["BrokerMessageListener] Catch exception during get next message.",
               "BrokerMessageListener] Sleeping for 22 seconds before retrying."]
BACK_OFF = ["BrokerServer] Back off 9.1 seconds before next retry. 4 attempt left."]
REFUSAL = "Runner version v2.324.0 is deprecated and cannot receive messages."
TOO_OLD = [f"Terminal] WRITE ERROR: An error occurred: {REFUSAL}"]
CONTACTS = {
    "silent after an offer": ([3500] + START + ACKNOWLEDGE + CREDENTIALS + TOKEN, "has hung"),
    "silent with a job and no worker": ([3500] + START + acquired(JOB), "has hung"),
    "acquiring": ([100] + START + ACKNOWLEDGE + CREDENTIALS, None),
    "idle for an hour": ([3500] + START + TOKEN, None),
    "idle since another runner got the job": (
        [3500] + START + ACKNOWLEDGE + ["Runner] Skipping message Job. 409"], None),
    "refreshing its token since an offer": ([7000] + START + ACKNOWLEDGE + [3500] + TOKEN, None),
    "in an outage": (START + POLL_FAILED, "cannot reach GitHub"),
    "between the tries of one poll": ([300] + START + POLL_FAILED + [40] + BACK_OFF, "cannot"),
    "in an outage since an offer": ([3500] + START + ACKNOWLEDGE + [30] + POLL_FAILED, "cannot"),
    "after one dropped poll": (START + BACK_OFF, None),
    "silent since an outage": ([3500] + START + ACKNOWLEDGE + POLL_FAILED + CREDENTIALS, None),
    "older flow, reconnected": (OLDER_START + POLL_FAILED + [
        "Terminal] WRITE LINE: 2026-01-01 00:00:00Z: Runner reconnected."], None),
    "refused for its version": (START + TOO_OLD, "too old"),
    "with a job named like a refusal": (START + [
        f"Terminal] WRITE LINE: 2026-01-01 00:00:00Z: Running job: {REFUSAL}"], None),
}


@pytest.mark.parametrize("story, words", CONTACTS.values(), ids=CONTACTS)
def test_listener_that_is_up_and_can_get_no_job_warns(rig, node, story, words):
    write_log(rig.add_runner().start(), story)
    finding = rig.check().finding("runner.service", "warn" if words else "ok")
    assert (words or "is running") in finding["message"]


def test_runner_that_ended_for_its_version_is_told_to_update(rig, node):
    write_log(rig.add_runner(), START + TOO_OLD)
    assert rig.check().finding("runner.service", "warn")["advice"].startswith("Update it")


def test_listener_that_stays_suspended_warns(rig, runner):
    runner.listener.send_signal(signal.SIGSTOP)
    assert "suspended" in rig.until_finding("runner.service", "warn")["message"]
    runner.listener.send_signal(signal.SIGCONT)
    rig.until_finding("runner.service", "ok")
