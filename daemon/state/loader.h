/* Reads the config: at the start, and later in a child, since its disk may hang. The last good one
 * is kept in the state folder, so that a typing error cannot keep the next daemon from starting. */
#pragma once

#include "daemon/state/store.h"

#define LAST_GOOD_CONFIG_FILE "last-good-config.json"

struct loader;

/* If the config is wrong, *ret_problem says why, and *ret is the last good one if there is one. */
int loader_read_first(const char *path, const char *state_folder, struct config **ret,
                      char **ret_problem);

/* Takes over `problem`, which may be NULL. `on_loaded` follows each reload that succeeds. */
struct loader *loader_new(struct node *node, struct store *last_good, const char *path,
                          char *problem, void (*on_loaded)(void *userdata), void *userdata);
void loader_free(struct loader *loader);

/* Asks for a reading that begins at or after `since_usec`, and returns whether it has ended. */
bool loader_reload(struct loader *loader, uint64_t since_usec);
/* Saves the last good config, and starts a reading if one is wanted. Each pass calls this. */
void loader_update(struct loader *loader);
/* Why the config in force is not the one on disk; NULL if it is. */
const char *loader_problem(const struct loader *loader);
