/* A user with its groups, and ways to act as that user. Root does so where a job has chosen the
 * path or the socket, so that the kernel applies the job's own limits. */
#pragma once

#include <sys/types.h>

#include "common/macro.h"

#define GROUPS_MAX 1024

struct credentials {
    uid_t uid;
    gid_t gid;
    size_t n_groups;
    gid_t groups[GROUPS_MAX];
};

bool credentials_have_group(const struct credentials *credentials, gid_t gid);
void credentials_add_group(struct credentials *credentials, gid_t gid);
/* Whether this process holds exactly these credentials. */
bool credentials_are_ours(const struct credentials *credentials);

/* Becomes that user for good. Without root, this succeeds only for our own user, and changes
 * nothing. */
int credentials_become(const struct credentials *credentials);

/* Acts as that user until credentials_return(). The result is the argument for that call:
 *     _cleanup_(credentials_return) int borrowed = credentials_borrow(user); */
int credentials_borrow(const struct credentials *credentials);
/* Aborts if root cannot be regained, since the caller would go on as the wrong user. */
void credentials_return(const int *borrowed);
