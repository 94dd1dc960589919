/* Walks a tree for the files that may go, to weigh or to remove them. It follows no link, enters no
 * mount, and passes over what is kept, open or mapped. For children only. */
#pragma once

#include "daemon/cleanup/remedies/kept-paths.h"

struct litter_walk {
    const struct kept_paths *kept;
    /* Whether the entry may go. A folder does only once it is empty. */
    bool (*may_go)(const struct statx *status, void *userdata);
    /* For each such entry that is not in use. Returns whether to remove it. `top` is the name at
     * the top of the tree that it is under. */
    bool (*on_found)(const struct statx *status, const char *top, void *userdata);
    /* Optional: for each that has been removed. */
    void (*on_removed)(const struct statx *status, const char *top, void *userdata);
    const char *lasting_folder; /* optional: a name at the top that stays, though it is emptied */
    void *userdata;
};

/* `folder_fd` may be an O_PATH descriptor. */
void litter_walk(const struct litter_walk *walk, int folder_fd);

/* What its removal gives back for certain. */
static inline uint64_t litter_bytes(const struct statx *status) {
    return S_ISDIR(status->stx_mode) || status->stx_nlink > 1 ? 0 : status->stx_blocks * 512;
}
