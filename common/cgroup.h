/* A process's cgroup, and the container or pod that it names. */
#pragma once

#include "common/text.h"
#include <stdbool.h>
#include <sys/types.h>

/* The process's cgroup in systemd's hierarchy, on cgroup v1 or v2. */
int process_read_cgroup(pid_t pid, char *buffer, size_t size);

/* The UID of the Kubernetes pod in a cgroup path. Returns false outside a pod. */
#define POD_UID_SIZE 37
bool cgroup_pod_uid(const char *cgroup, char ret[static POD_UID_SIZE]);
bool process_read_pod_uid(pid_t pid, char ret[static POD_UID_SIZE]);

/* The 64 hex digits of the container in a cgroup path. Returns false if there are none. */
#define CONTAINER_ID_SIZE 65
bool cgroup_container_id(const char *cgroup, char ret[static CONTAINER_ID_SIZE]);
/* Of a container other than our own. `ret` is empty if there is none. */
bool process_read_container(pid_t pid, char ret[static CONTAINER_ID_SIZE]);
