/* Keeps the state file current, from children, so that a full or stuck disk delays no answer. */
#pragma once

#include "common/task.h"
#include "node/storage/state.h"

struct store {
    sd_event *event;
    void (*on_saved)(void *userdata);
    void *userdata;

    json_t *state;
    mode_t mode;
    uint64_t serial;
    char *problem; /* with what was found at start-up */
    int lock_fd;

    /* The state folder and, unless that was named, the runtime folder, which no disk holds up. */
    struct copy {
        struct store *store;
        char *folder, *path;
        struct task *task;
        uint64_t saved_serial, saving_serial;
        uint64_t retry_usec;
        int error;
    } copies[2];
    size_t n_copies;
};

/* A NULL folder means the default ones. */
void store_init(struct store *store, const char *folder);
/* For what any user may read. It needs no store_open(). */
void store_init_public(struct store *store, const struct store *of_state, const char *socket_path);
/* The newest state, or NULL. Changes nothing. */
json_t *store_peek(const struct store *store);
/* Makes the folders, takes the lock (-EBUSY), and sets aside what cannot be read. */
int store_open(struct store *store, sd_event *event, void (*on_saved)(void *userdata),
               void *userdata, json_t **ret_state);
void store_done(struct store *store);

/* Takes over `state`, and starts saving it if it has changed. Returns when to call again. */
uint64_t store_update(struct store *store, json_t *state);
/* Whether the latest state is saved somewhere, or there is no use in waiting for that. */
bool store_is_settled(const struct store *store);
/* Whether it is saved where it outlives a reboot. */
bool store_is_durable(const struct store *store);
bool store_is_idle(const struct store *store);
/* Adds a line for each thing that is wrong. */
void store_add_problems(const struct store *store, json_t *problems);
