/* Whether a runner uses Docker at all, which every Docker check asks first. */
#pragma once

#include "checks/check.h"

static inline const char *exempt_without_docker(const struct subject *subject) {
    return subject->settings->docker.required == DOCKER_NO ? "[docker] required is no" : NULL;
}

static inline bool docker_is_unused(const struct subject *subject) {
    const struct docker_ping_facts *ping = facts_docker_ping(subject);

    return ping && ping->outcome.kind == DOCKER_UNUSED;
}
