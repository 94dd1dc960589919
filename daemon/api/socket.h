/* Opens the daemon's listening sockets. It never takes a path on which another program listens. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Returns a non-blocking listening socket: systemd's, or a new one that anyone may connect to.
 * *ret_made says which. -EADDRINUSE means that another daemon answers there. */
int socket_listen(const char *path, bool *ret_made);
/* `address` is a valid setting, such as "127.0.0.1:9835". */
int socket_listen_tcp(const char *address);
/* Returns -EADDRINUSE if another program listens there. */
int socket_listen_unix(const char *path, mode_t mode);
/* The process that listens on a Unix socket; 0 if none does, or if we cannot see it. */
pid_t socket_find_server(const char *path);
