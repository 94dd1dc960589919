#include "checks/docker/container.h"

#include "checks/docker/usage.h"

const char *exempt_from_container_test(const struct subject *subject) {
    const struct docker_ping_facts *ping = facts_docker_ping(subject);

    if (subject->runner && runner_is_short_lived(subject->runner))
        return "a pod's engine ends with its one job";
    if (exempt_without_docker(subject))
        return exempt_without_docker(subject);
    if (docker_is_unused(subject))
        return "this runner has no Docker";
    if (!subject_sample(subject, PROBE_docker_ping) ||
        (ping && ping->outcome.kind == DOCKER_UNSUPPORTED))
        return "its engine is not probed";
    return NULL;
}

static struct finding *report_result(const struct subject *subject, struct findings *findings) {
    const struct container_test *test = &subject->runner->container_test;
    bool is_repeated = runner_is_tended(subject->runner);
    struct finding *finding = REPORT(findings, subject, STATUS_OK, "%s (tested %s)",
                                     test->last.message, DATE(test->began_wall_usec));

    finding->tested_usec = is_repeated ? test->began_usec : 0;
    if (test->last.outcome == CONTAINER_PASSED)
        return finding;
    finding->status = test->failure_counts && is_repeated ? STATUS_FAIL : STATUS_WARN;
    if (!test->failure_counts)
        finding_reword(finding, "%s; the test itself is in doubt, since that has never worked here",
                       finding->message);
    return finding_advise(finding, "See `journalctl -u docker -u containerd`. "
                                   "`runner-health test` tries again at once.");
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct container_test *test = &subject->runner->container_test;
    struct finding *finding =
        test->began_usec
            ? report_result(subject, findings)
            : REPORT(findings, subject, STATUS_SKIP, "no container has been tested%s%s",
                     *test->latest.message ? ": " : "", test->latest.message);

    /* A fault from before a restart lasts until a test has passed, if one is to come. */
    finding->costly = test->began_usec || runner_is_tended(subject->runner);
    finding->delays_return = test->is_owed;
}

const struct check check_docker_container = {
    .manual =
        {
            .summary = "The runner's engine can start a container that may use its GPUs.",
            .reads = "The result of the last container test, which starts a container with a "
                     "network of its own and the devices of `$GPU_FLAG`. That test runs in "
                     "`runner-health test`, and whenever Docker has given reason for doubt.",
            .limits = "Fails if two tests in a row fail at a step that has worked for this runner "
                      "before, in a test or for a job's container. Any other failure is a warning.",
            .clears = "By itself: the test is repeated, with pauses that double up to `[daemon] "
                      "backoff_limit`. `clear docker.container` forgets what has worked before.",
            .action = "Read the engine's error in the finding, and restart Docker and containerd.",
        },
    .per = PER_RUNNER,
    .exemption = exempt_from_container_test,
    .judge = judge,
};
