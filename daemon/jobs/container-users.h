/* As whom a job's containers ran. With the job's times, that tells which temporary files it made.
 */
#pragma once

#include "common/json.h"
#include "probes/facts.h"

/* Adds those that the latest listing of the runner's containers shows. */
void container_users_update(const struct subject *subject, struct job *job);

json_t *container_users_to_json(const struct container_users *users);
struct container_users container_users_from_json(const json_t *array);
