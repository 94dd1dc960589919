/* docker.engine: whether the container engine answers the runner's user. */
#include "checks/docker/usage.h"
#include "common/file.h"

static void report_failure(const struct subject *subject, const struct docker_outcome *outcome,
                           const char *request, struct findings *findings) {
    const struct docker_ping_facts *ping = facts_docker_ping(subject);
    struct finding *finding =
        REPORT(findings, subject, STATUS_FAIL, "the engine at %s", outcome->endpoint);

    finding->may_pass = true;
    finding_advise(finding, "See `systemctl status docker containerd`.");
    if (outcome->kind == DOCKER_STOPPED) {
        finding_reword(finding, "%s is stopped", finding->message);
        finding_advise(finding, "Run `systemctl start docker`. We do not wake it.");
    } else if (outcome->kind == DOCKER_REFUSED) {
        finding_reword(finding, "%s answers %s with status %ld", finding->message, request,
                       outcome->http_status);
    } else if (outcome->error == -ETIMEDOUT) {
        finding_reword(
            finding, "%s did not answer %s within %s%s", finding->message, request,
            DURATION(subject->settings->docker.timeout_usec),
            outcome == &ping->outcome ? "" : ", though it answers a ping; containerd may be dead");
    } else if (outcome->error == -EACCES) {
        finding->may_pass = false;
        finding_reword(finding, "%s cannot be reached by the runner: Permission denied",
                       finding->message);
        finding_advise(finding,
                       "Open the socket to the runner's user, or set [docker] required = no.");
        /* Access to root's engine amounts to root, so a user with a rootless engine is not advised
         * to get it. */
        if (*ping->rootless_socket)
            finding_advise(finding,
                           "Its user has a rootless engine. Put DOCKER_HOST=unix://%s in the "
                           "runner's .env, and restart the runner.",
                           ping->rootless_socket);
        else if (*ping->socket_group && ping->socket_gid != 0 &&
                 !credentials_have_group(&subject->runner->credentials, ping->socket_gid))
            advise_on_group(subject, finding, ping->socket_gid, ping->socket_group);
    } else {
        finding_reword(finding, "%s does not answer %s: %s", finding->message, request,
                       error_text(outcome->error));
    }
}

static void judge_running(const struct subject *subject, struct findings *findings) {
    const struct docker_info_facts *engine = facts_docker_info(subject);
    const char *endpoint = facts_docker_ping(subject)->outcome.endpoint;

    /* The slower sample may date from before the engine came back. It counts only if its own ping
     * was answered. */
    if (engine && engine->pinged && engine->outcome.kind != DOCKER_ANSWERED &&
        engine->outcome.kind != DOCKER_UNASKED)
        report_failure(subject, &engine->outcome, "/version", findings);
    else if (engine && *engine->version)
        REPORT(findings, subject, STATUS_OK, "%s%s %s answers at %s",
               engine->rootless ? "rootless " : "", engine->podman ? "podman" : "Docker",
               engine->version, endpoint);
    else
        REPORT(findings, subject, STATUS_OK, "the engine answers a ping at %s", endpoint);
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct docker_outcome *outcome = &facts_docker_ping(subject)->outcome;

    switch (outcome->kind) {
    case DOCKER_ANSWERED:
        judge_running(subject, findings);
        break;
    case DOCKER_UNUSED:
        REPORT(findings, subject, STATUS_SKIP, "this runner has no Docker");
        break;
    case DOCKER_UNSUPPORTED:
        REPORT(findings, subject, STATUS_SKIP,
               outcome->error == -ELIBACC
                   ? "an engine on the network needs libcurl, which is not loaded"
                   : "an engine behind ssh, or outside its runner's pod, is not probed");
        break;
    case DOCKER_ON_DEMAND:
        finding_advise(
            REPORT(findings, subject, STATUS_WARN,
                   "the engine at %s starts on demand and has not run yet, so it is untested",
                   outcome->endpoint),
            "Run `systemctl enable --now docker`.");
        break;
    case DOCKER_UNASKED:
        finding_advise(REPORT(findings, subject, STATUS_UNKNOWN,
                              "systemd does not say whether the engine at %s was stopped, so it "
                              "is not asked",
                              outcome->endpoint),
                       "See whether `systemctl status docker dbus` answers.");
        break;
    case DOCKER_BAD_ENDPOINT:
        finding_advise(
            REPORT(findings, subject, STATUS_FAIL, "the docker command cannot use %s: %s",
                   outcome->endpoint, error_text(outcome->error)),
            "Correct DOCKER_HOST, DOCKER_CONTEXT, or currentContext in the client's config.json.");
        break;
    default:
        report_failure(subject, outcome, "a ping", findings);
    }
}

const struct check check_docker_engine = {
    .manual =
        {
            .summary = "The runner's own engine answers the runner's user.",
            .reads = "`/_ping`, and on a slower interval `/version`, which hangs when containerd "
                     "does. The engine is the one that `docker` would use: `DOCKER_HOST`, a "
                     "context, or the default socket. Each hook, and every sixth round, pings on a "
                     "new connection, as a job would. Other requests use connections that are kept "
                     "open. A new connection would wake a stopped engine through `docker.socket`, "
                     "so systemd is asked first. An engine that is stopped in that same instant "
                     "can still be woken, unless `docker.socket` is stopped too.",
            .limits = "Fails on an error, or after `[docker] timeout`. `[docker] required` says "
                      "whether the runner needs Docker at all. Unknown while a new connection is "
                      "needed and systemd does not answer.",
            .clears = "By itself, when the engine answers; a job waits for that. If Docker was "
                      "removed for good, `clear docker.engine --accept` forgets that it was there.",
            .action = "Start or restart Docker and containerd, or add the user to the socket's "
                      "group and restart the runner.",
        },
    .per = PER_RUNNER,
    .required = true,
    .needs = PROBE_BIT(docker_ping),
    .uses = PROBE_BIT(docker_info),
    .exemption = exempt_without_docker,
    .judge = judge,
};
