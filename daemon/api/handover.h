/* Passes a node from one daemon to the next, so that a cluster is never without one in a rollout.
 *
 * A DaemonSet that surges starts the new pod beside the old, and removes the old once the new is
 * ready. So the old daemon serves while the new image is pulled. The new daemon then sends it
 * HANDOVER_SIGNAL, and it saves its state and lets go of the sockets and the lock. The request is a
 * signal because that also ends a daemon that knows nothing of handovers. */
#pragma once

#include <signal.h>

#include "daemon/api/health-socket.h"

#define HANDOVER_SIGNAL SIGUSR1

/* For the new daemon: asks the one at `socket_path`, if any, to stand aside, and waits until it
 * does. The health socket passes first, so that no call of the device plugin finds it missing. */
void handover_request(const char *socket_path, const char *health_path, sd_event *event,
                      struct health_socket *health);
/* For the old daemon, once it has let go: returns on SIGTERM or SIGINT. To exit sooner would have
 * the kubelet start us again, and we would take the node back. If the successor ends first, this
 * runs the daemon anew with `argv`, since the kubelet delays each restart longer than the last. */
void handover_stand_aside(struct process_id successor, char *const *argv);
