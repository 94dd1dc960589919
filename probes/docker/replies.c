#include "probes/docker/replies.h"

static void read_borrowed(const struct field *field, void *member, const json_t *value,
                          bool same_boot) {
    *(const json_t **)member = value;
}

const struct field_type field_borrowed = {.read = read_borrowed};

static const struct field label_fields[] = {
    FIELD(struct docker_labels, RUNNER_LABEL, runner),
    FIELD(struct docker_labels, JOB_LABEL, job),
    {0},
};

static void read_labels(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    struct docker_labels *labels = member;

    labels->all = value;
    fields_read(label_fields, labels, value);
}

static const struct field_type field_labels = {.read = read_labels};

/* The engine lists a container's names, each after a slash. */
static void read_first_name(const struct field *field, void *member, const json_t *value,
                            bool same_boot) {
    const char *name = json_string_value(json_array_get(value, 0)) ?: "";

    copy_string(member, field->size, name + (*name == '/'));
}

static const struct field_type field_first_name = {.read = read_first_name};

static void read_is_false(const struct field *field, void *member, const json_t *value,
                          bool same_boot) {
    *(bool *)member = json_is_false(value);
}

static const struct field_type field_is_false = {.read = read_is_false};

static const char *const state_names[] = {
    [DOCKER_STATE_RUNNING] = "running",
    [DOCKER_STATE_PAUSED] = "paused",
    [DOCKER_STATE_RESTARTING] = "restarting",
    [DOCKER_STATE_REMOVING] = "removing",
    [DOCKER_STATE_DEAD] = "dead",
};

static const struct field mount_fields[] = {
    FIELD(struct docker_mount, "Source", source),
    FIELD_AS(&field_is_false, struct docker_mount, "RW", is_read_only),
    {0},
};

static const struct field container_fields[] = {
    FIELD(struct docker_container, "Id", id),
    FIELD(struct docker_container, "ImageID", image_id),
    FIELD_AS(&field_first_name, struct docker_container, "Names", name),
    FIELD_ENUM(struct docker_container, "State", state, state_names),
    FIELD(struct docker_container, "Created", created_wall_sec),
    FIELD_AS(&field_labels, struct docker_container, "Labels", labels),
    FIELDS_WITHIN("NetworkSettings", FIELD_BORROWED(struct docker_container, "Networks", networks)),
    FIELD_LIST(struct docker_container, "Mounts", mounts, n_mounts, mount_fields),
    {0},
};

struct docker_container docker_container_read(const json_t *object) {
    struct docker_container container = {0};

    fields_read(container_fields, &container, object);
    return container;
}

void docker_container_done(struct docker_container *container) {
    fields_release(container_fields, container);
}

static const struct field host_config_fields[] = {
    FIELDS_WITHIN("RestartPolicy", FIELD(struct docker_details, "Name", restart_policy)),
    FIELD(struct docker_details, "IpcMode", ipc_mode),
    FIELD(struct docker_details, "AutoRemove", is_removed_at_exit),
    {0},
};

static const struct field details_fields[] = {
    FIELD(struct docker_details, "Name", name),
    FIELD_DATE(struct docker_details, "Created", created_wall_usec),
    FIELDS_WITHIN("Config", FIELD(struct docker_details, "User", user)),
    FIELDS_WITHIN("State", FIELD(struct docker_details, "Pid", pid)),
    FIELD_GROUP("HostConfig", host_config_fields),
    {0},
};

struct docker_details docker_details_read(const json_t *object) {
    struct docker_details details = {0};

    fields_read(details_fields, &details, object);
    return details;
}

static const struct field subnet_fields[] = {
    FIELD(struct docker_subnet, "Subnet", text),
    {0},
};

static const struct field network_fields[] = {
    FIELD(struct docker_network, "Id", id),
    FIELD(struct docker_network, "Name", name),
    FIELD_DATE(struct docker_network, "Created", created_wall_usec),
    FIELD_AS(&field_labels, struct docker_network, "Labels", labels),
    FIELDS_WITHIN("IPAM",
                  FIELD_LIST(struct docker_network, "Config", subnets, n_subnets, subnet_fields)),
    {0},
};

struct docker_network docker_network_read(const json_t *object) {
    struct docker_network network = {0};

    fields_read(network_fields, &network, object);
    return network;
}

void docker_network_done(struct docker_network *network) {
    fields_release(network_fields, network);
}

static const struct field image_fields[] = {
    FIELD(struct docker_image, "Id", id),
    FIELD(struct docker_image, "ParentId", parent_id),
    FIELD_BORROWED(struct docker_image, "RepoTags", tags),
    FIELD_BORROWED(struct docker_image, "RepoDigests", digests),
    FIELD(struct docker_image, "Size", bytes),
    FIELD(struct docker_image, "SharedSize", shared_bytes),
    FIELD(struct docker_image, "Created", created_wall_sec),
    FIELDS_WITHIN("Config", FIELD_AS(&field_labels, struct docker_image, "Labels", labels)),
    FIELDS_WITHIN("Identity", FIELD_BORROWED(struct docker_image, "Pull", pulls)),
    {0},
};

struct docker_image docker_image_read(const json_t *object) {
    struct docker_image image = {0};

    fields_read(image_fields, &image, object);
    return image;
}

static const char *const event_type_names[] = {
    [DOCKER_OF_CONTAINER] = "container",
    [DOCKER_OF_IMAGE] = "image",
};

static const char *const action_names[] = {
    [DOCKER_DID_CREATE] = "create", [DOCKER_DID_START] = "start", [DOCKER_DID_DIE] = "die",
    [DOCKER_DID_PULL] = "pull",     [DOCKER_DID_PUSH] = "push",   [DOCKER_DID_TAG] = "tag",
    [DOCKER_DID_UNTAG] = "untag",   [DOCKER_DID_LOAD] = "load",   [DOCKER_DID_IMPORT] = "import",
    [DOCKER_DID_DELETE] = "delete",
};

/* A container's labels are mixed with the engine's own attributes, such as its image. */
static const struct field actor_fields[] = {
    FIELD(struct docker_event, "ID", id),
    FIELD_AS(&field_labels, struct docker_event, "Attributes", labels),
    FIELDS_WITHIN("Attributes", FIELD(struct docker_event, "image", image)),
    {0},
};

static const struct field event_fields[] = {
    FIELD_ENUM(struct docker_event, "Type", type, event_type_names),
    FIELD_ENUM(struct docker_event, "Action", action, action_names),
    FIELD_GROUP("Actor", actor_fields),
    {0},
};

struct docker_event docker_event_read(const json_t *object) {
    struct docker_event event = {.wall_usec = json_get_u64(object, "timeNano") / 1000
                                                  ?: json_get_u64(object, "time") * USEC_PER_SEC};

    fields_read(event_fields, &event, object);
    return event;
}
