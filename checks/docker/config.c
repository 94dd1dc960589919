/* docker.config: whether the docker command can read and save the config.json of a runner's user.
 */
#include "checks/docker/usage.h"
#include "common/file.h"

static void judge(const struct subject *subject, struct findings *findings) {
    const struct docker_config_facts *config = facts_docker_config(subject);

    if (docker_is_unused(subject) && config->state != DOCKER_CONFIG_MALFORMED) {
        REPORT(findings, subject, STATUS_SKIP, "this runner has no Docker");
        return;
    }
    switch (config->state) {
    case DOCKER_CONFIG_ABSENT:
        REPORT(findings, subject, STATUS_OK, "there is no %s, which is fine", config->path);
        break;
    case DOCKER_CONFIG_GOOD:
        REPORT(findings, subject, STATUS_OK, "%s is valid", config->path);
        break;
    case DOCKER_CONFIG_UNREADABLE:
        finding_advise(REPORT(findings, subject, STATUS_WARN, "the runner cannot read %s: %s",
                              config->path, error_text(config->error)),
                       "Give the file and its folder back to the runner's user. `sudo docker "
                       "login` is the usual cause.");
        break;
    case DOCKER_CONFIG_MALFORMED:
        finding_advise(REPORT(findings, subject, STATUS_WARN, "%s is broken: %s", config->path,
                              config->detail),
                       "Move it aside and log in again. Until then, docker runs without its logins "
                       "and context.");
        break;
    case DOCKER_CONFIG_UNSAVABLE:
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "the runner cannot save %s, so `docker login` fails: %s",
                              config->path, error_text(config->error)),
                       "Give the folder back to the runner's user.");
        break;
    }
}

const struct check check_docker_config = {
    .manual =
        {
            .summary = "The docker command can read and save its `config.json`.",
            .reads = "`config.json` in `DOCKER_CONFIG` or `~/.docker`, as the runner's user. Its "
                     "content is never shown.",
            .limits = "Warns of bad JSON, a byte order mark, a malformed login, or a lack of "
                      "permission. The docker command then goes on without its logins. A missing "
                      "or empty file is fine.",
            .clears = "By itself, once the file is mended.",
            .action = "Move the file aside and log in again, or give it back to the runner's user.",
        },
    .per = PER_RUNNER,
    .needs = PROBE_BIT(docker_config),
    .exemption = exempt_without_docker,
    .judge = judge,
};
