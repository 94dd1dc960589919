/* The client's config.json. The client only warns when it is broken, and then forgets its logins.
 */
#include "common/crypto.h"
#include "probes/docker/client.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

/* The client requires base64 of "user:password". */
static bool is_valid_login(const char *encoded) {
    _cleanup_text_ struct text decoded = {0};

    return !*encoded ||
           (base64_decode(encoded, &decoded) >= 0 && memchr(decoded.data, ':', decoded.length));
}

static bool logins_are_valid(const json_t *content, struct docker_config_facts *config) {
    json_t *logins = json_object_get(content, "auths");
    const char *registry;
    const json_t *login;

    if (logins && !json_is_object(logins) && !json_is_null(logins)) {
        COPY_STRING(config->detail, "\"auths\" is not an object");
        return false;
    }
    json_object_foreach(logins, registry, login)
        if (!is_valid_login(json_get_string(login, "auth"))) {
            PRINT_STRING(config->detail, "the login for %.80s is not base64 of user:password",
                         registry);
            return false;
        }
    return true;
}

static int observe(const struct subject *subject, void *facts) {
    _cleanup_free_ char *folder = docker_config_folder(subject);
    _cleanup_json_ json_t *content = NULL;
    struct docker_config_facts *config = facts;
    int r = docker_config_read(folder, &content, config->detail, sizeof(config->detail));

    PRINT_STRING(config->path, "%s/config.json", folder);
    config->error = r;
    if (r == -EBADMSG || (r >= 0 && !logins_are_valid(content, config)))
        config->state = DOCKER_CONFIG_MALFORMED;
    else if (r < 0 && r != -ENOENT)
        config->state = DOCKER_CONFIG_UNREADABLE;
    else if (access(folder, W_OK) < 0 && errno != ENOENT) {
        /* The client saves by renaming a new file in. */
        config->error = negative_errno();
        config->state = DOCKER_CONFIG_UNSAVABLE;
    } else
        config->state = r < 0 ? DOCKER_CONFIG_ABSENT : DOCKER_CONFIG_GOOD;
    return 0;
}

const struct probe probe_docker_config = {
    .name = "docker-config",
    .per = PER_RUNNER,
    .as_runner = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe,
};
