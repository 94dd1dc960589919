/* The objects in Docker's and podman's replies, as structs with only the members that we use.
 *
 * Engines differ in what they send, so a member that is missing or has another type reads as empty.
 * Each `const json_t *` points into the reply, and may be NULL. */
#pragma once

#include "common/fields.h"
#include "probes/facts.h"

/* Longer than any valid id or name, so that a string which was cut matches nothing. */
#define DOCKER_TEXT_SIZE 512

struct docker_labels {
    const json_t *all;
    char runner[DOCKER_TEXT_SIZE], job[DOCKER_TEXT_SIZE]; /* RUNNER_LABEL and JOB_LABEL */
};

/* An item of /containers/json. */
struct docker_container {
    char id[DOCKER_TEXT_SIZE], image_id[DOCKER_TEXT_SIZE];
    char name[NAME_SIZE];
    enum docker_state {
        DOCKER_STATE_OTHER,
        DOCKER_STATE_RUNNING,
        DOCKER_STATE_PAUSED,
        DOCKER_STATE_RESTARTING,
        DOCKER_STATE_REMOVING,
        DOCKER_STATE_DEAD,
    } state;
    uint64_t created_wall_sec;
    struct docker_labels labels;
    const json_t *networks; /* an object with each network's name as a key */
    size_t n_mounts;
    struct docker_mount {
        char source[PATH_SIZE];
        bool is_read_only;
    } * mounts;
};

/* The reply to /containers/ID/json. */
struct docker_details {
    char name[DOCKER_TEXT_SIZE], user[DOCKER_TEXT_SIZE];
    char restart_policy[NAME_SIZE], ipc_mode[NAME_SIZE];
    uint32_t pid;
    uint64_t created_wall_usec;
    bool is_removed_at_exit;
};

/* An item of /networks. */
struct docker_network {
    char id[DOCKER_TEXT_SIZE], name[DOCKER_TEXT_SIZE];
    uint64_t created_wall_usec;
    struct docker_labels labels;
    size_t n_subnets;
    struct docker_subnet {
        char text[NAME_SIZE];
    } * subnets;
};

/* An item of /images/json, or the reply to /images/ID/json. */
struct docker_image {
    char id[DOCKER_TEXT_SIZE], parent_id[DOCKER_TEXT_SIZE];
    const json_t *tags, *digests; /* arrays of names */
    uint64_t bytes, shared_bytes, created_wall_sec;
    /* The listing lacks these two. */
    struct docker_labels labels;
    const json_t *pulls; /* an array of objects, each with a "Repository" */
};

/* An item of /events. */
struct docker_event {
    enum docker_event_type {
        DOCKER_OF_OTHER,
        DOCKER_OF_CONTAINER,
        DOCKER_OF_IMAGE,
    } type;
    enum docker_action {
        DOCKER_DID_OTHER,
        DOCKER_DID_CREATE,
        DOCKER_DID_START,
        DOCKER_DID_DIE,
        DOCKER_DID_PULL,
        DOCKER_DID_PUSH,
        DOCKER_DID_TAG,
        DOCKER_DID_UNTAG,
        DOCKER_DID_LOAD,
        DOCKER_DID_IMPORT,
        DOCKER_DID_DELETE,
    } action;
    uint64_t wall_usec;
    char id[DOCKER_TEXT_SIZE];
    /* Only a container's event has these two. */
    char image[DOCKER_TEXT_SIZE];
    struct docker_labels labels;
};

struct docker_container docker_container_read(const json_t *object);
void docker_container_done(struct docker_container *container);
struct docker_details docker_details_read(const json_t *object);
struct docker_network docker_network_read(const json_t *object);
void docker_network_done(struct docker_network *network);
struct docker_image docker_image_read(const json_t *object);
struct docker_event docker_event_read(const json_t *object);

static inline bool docker_has_label(const struct docker_labels *labels, const char *name) {
    return *name && json_object_get(labels->all, name);
}

/* A row for a `const json_t *` member, which is set to point into the reply. */
extern const struct field_type field_borrowed;
#define FIELD_BORROWED(owner, name, member) FIELD_AS(&field_borrowed, owner, name, member)

/* A row for a nested object, whose own rows follow its name. */
#define FIELDS_WITHIN(name, ...) FIELD_GROUP(name, ((const struct field[]){__VA_ARGS__, {0}}))
