/* docker.container: whether the runner's engine can start a container, by the last container test.
 * The tests' schedule asks the same question of which runners have such a test. */
#pragma once

#include "checks/check.h"

/* Returns why the runner has no container test, or NULL. */
const char *exempt_from_container_test(const struct subject *subject);
