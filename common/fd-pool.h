/* Open connections that one child leaves for the next. They wait in the queue of a socket pair that
 * the children share, so their parent has nothing to do, and a killed child loses only its own. */
#pragma once

#include "common/macro.h"

/* A zeroed pool is closed: it keeps nothing and gives nothing. */
struct fd_pool {
    int fds[2];
};

/* Does nothing if the pool is open already, or if we are out of descriptors. */
void fd_pool_open(struct fd_pool *pool);
void fd_pool_close(struct fd_pool *pool);

/* Takes over `fd`. The tag says what it is connected to. Returns whether the pool has kept it. */
bool fd_pool_put(const struct fd_pool *pool, int fd, uint64_t tag);
/* Returns a connection with that tag on which the peer has neither spoken nor hung up, or -ENOENT.
 * Unfit connections that it comes across are closed. */
int fd_pool_take(const struct fd_pool *pool, uint64_t tag);
