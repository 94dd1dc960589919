/* Publishes what hooks and commands need when they cannot ask the daemon or read root's files: the
 * settings without their secrets, the remembered GPUs, each runner's variables, and who and which
 * GPU is out for a hold or a latch. Every user can read the file, so no job's name is in it.
 * hook/published.h reads it. */
#pragma once

#include "daemon/state/store.h"

struct publisher;

/* Also carries out what root has lifted while there was no daemon, so call it once the state is
 * loaded. */
struct publisher *publisher_new(struct node *node, struct store *store, const char *boot_id);
void publisher_free(struct publisher *publisher);
void publisher_update(struct publisher *publisher);

/* For a daemon that cannot start and finds no published file: publishes from the saved state who
 * was out for a hold or a latch, so that the hooks go on refusing their jobs. */
void salvage_obstacles(const char *state_folder, const char *socket_path);
