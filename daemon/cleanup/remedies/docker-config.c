/* The remedy for a config.json that the docker command cannot use. The file is renamed and not
 * deleted, since it may hold credentials, and an empty one takes its place. The child runs as the
 * runner's user, so a link that a job has planted leads it nowhere that the job could not go. */
#include <inttypes.h>
#include <stdio.h>

#include "common/file.h"
#include "daemon/cleanup/remedies/remedy.h"
#include "probes/probe.h"

static bool is_broken(const struct docker_config_facts *config) {
    return config->state == DOCKER_CONFIG_MALFORMED || config->state == DOCKER_CONFIG_UNREADABLE;
}

static void plan(const struct remedy_input *input, struct targets *targets) {
    const struct docker_config_facts *config = facts_docker_config(&input->subject);

    /* With the remedy off there is nothing to report, since the check docker.config warns
     * already. */
    if (!config || !input->subject.settings->cleanup.docker_config || !is_broken(config))
        return;
    /* A running job of the same user may be in the middle of writing the file. */
    FOR_EACH(runner, input->subject.world->runners, input->subject.world->n_runners)
        if (job_runs_steps(runner_live_job(*runner)) &&
            (*runner)->credentials.uid == input->subject.runner->credentials.uid)
            return;
    targets_add(targets, (struct claim){.proof = "the docker command cannot use it"}, "config",
                "%.190s", config->path);
}

static int apply(const struct remedy_input *input, const struct targets *targets,
                 struct work *work) {
    struct docker_config_facts config = {0};

    /* The plan may be a grace period old, and the file may have been mended since. */
    probe_docker_config.observe(&input->subject, &config);
    if (!is_broken(&config)) {
        work->outcomes->kind = OUTCOME_NEEDLESS;
        return 0;
    }

    const char *path = config.path;
    _cleanup_free_ char *aside =
        xasprintf("%s.broken-%" PRIu64, path, clock_usec(CLOCK_REALTIME) / USEC_PER_MSEC);

    if (rename(path, aside) < 0)
        return negative_errno();
    /* If this fails there is no file, which the docker command treats as an empty one. */
    file_replace(path, "{}\n", strlen("{}\n"), 0600);
    outcome_set(work->outcomes, OUTCOME_CLEANED, "replaced, and kept as %s", path_basename(aside));
    return 0;
}

static bool is_on(const struct settings *settings) {
    return settings->cleanup.docker_config;
}

const struct remedy remedy_docker_config = {
    .name = "docker_config",
    .phase = PHASE_TIDY,
    .needs = PROBE_BIT(docker_config),
    .as_runner = true,
    .timeout_usec = 10 * USEC_PER_SEC,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
};
