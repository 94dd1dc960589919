/* Which entries of a workspace may be given to its runner. */
#pragma once

#include "daemon/cleanup/remedies/handback.h"

struct ruling {
    bool give;
    bool enter;       /* for a folder */
    const char *left; /* why it is not given, though it is foreign and has changed; or NULL */
};

/* `fd` and `name` are as for file_look(), which gave `status`. */
struct ruling handback_rule(const struct handback *handback, int fd, const char *name,
                            const struct statx *status);

/* Whether a name at the top of the workspace is to be looked at. */
bool handback_covers(const struct handback *handback, const char *name);
/* Docker makes the missing folders that the runner has it mount, as root. No job left those. */
bool handback_is_mount_point(const char *path);
