/* Reads a process's cgroup, and finds the container or pod in its path. This tells where a process
 * runs without asking an engine, which may be down. */
#pragma once

#include <sys/types.h>

#include "common/text.h"

/* Reads the process's cgroup in systemd's hierarchy, on cgroup v1 or v2. A path that names a
 * container is preferred. */
int process_read_cgroup(pid_t pid, char *buffer, size_t size);

/* Finds the UID of the Kubernetes pod in a cgroup path. Returns false outside a pod. */
#define POD_UID_SIZE 37
bool cgroup_pod_uid(const char *cgroup, char ret[static POD_UID_SIZE]);
bool process_read_pod_uid(pid_t pid, char ret[static POD_UID_SIZE]);

/* Finds the container's 64 hex digits in a cgroup path. Returns false if there are none. */
#define CONTAINER_ID_SIZE 65
bool cgroup_container_id(const char *cgroup, char ret[static CONTAINER_ID_SIZE]);
/* Reads the id of the process's container. If it is in none, or in the same as we are, `ret` is
 * empty and the result is false. */
bool process_read_container(pid_t pid, char ret[static CONTAINER_ID_SIZE]);
