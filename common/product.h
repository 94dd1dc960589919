/* Names and numbers that all three programs must agree on. */
#pragma once

#include <stdlib.h>

#define PRODUCT_VERSION "0.2.0"

#define DEFAULT_CONFIG_DIR "/etc/runner-health"
#define DEFAULT_CONFIG_PATH DEFAULT_CONFIG_DIR "/runner-health.conf"
#define DEFAULT_RUNTIME_DIR "/run/runner-health"
#define DEFAULT_SOCKET_PATH DEFAULT_RUNTIME_DIR "/api.sock"
#define DEFAULT_STATE_DIR "/var/lib/runner-health"
/* The public file tells any user the node's state while the daemon is away. A copy lies beside the
 * socket, and another in the state folder, which outlives a reboot. */
#define PUBLIC_SUFFIX ".json"
#define PUBLIC_FILE "public.json"
/* In that file, stands for the runner of an obstacle that concerns any pod. */
#define PUBLIC_ANY_POD "(pods)"
#define HOOK_PROGRAM "runner-health-hook"
/* The kernel keeps only this much of the name runner-health-hook. */
#define HOOK_PROCESS_NAME "runner-health-h"
#define HOOK_STARTED_SCRIPT "job-started.sh"
#define HOOK_COMPLETED_SCRIPT "job-completed.sh"
/* Workflows read these files in a runner pod. They hold --device arguments and a Docker env
 * file. */
#define POD_DEVICES_FILE "gha-render-devices"
#define POD_ISOLATION_FILE "gha-gpu-isolation-settings"
#define POD_INFO_DIR "/etc/podinfo"
#define POD_DEVICES_PATH POD_INFO_DIR "/" POD_DEVICES_FILE

#define RUNNER_LABEL "runner-health.runner"
#define JOB_LABEL "runner-health.job"
#define SOCKET_VARIABLE "RUNNER_HEALTH_SOCKET"

enum exit_status {
    EXIT_HEALTHY = 0,
    EXIT_UNHEALTHY = 1,
    EXIT_USAGE = 2,
    EXIT_UNKNOWN = 3,
};

/* `runner-health-hook devices` exits with this plus an errno. Its statuses thus stay clear of those
 * above, and of an engine's own, which begin at 125. */
#define EXIT_DEVICE_BASE 16
#define EXIT_DEVICE_ERRNO_MAX 100

static inline const char *socket_path_or_default(const char *path) {
    if (!path)
        path = getenv(SOCKET_VARIABLE);
    return path && *path ? path : DEFAULT_SOCKET_PATH;
}
