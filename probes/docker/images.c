/* The engine's images, and what shows of their use. */
#include "probes/docker/image-use.h"
#include "probes/probe.h"

static void take_image(const struct subject *subject, const json_t *item, const json_t *uses,
                       const json_t *in_use, struct image *image) {
    const char *tag = json_string_value(json_array_get(json_object_get(item, "RepoTags"), 0));

    COPY_STRING(image->name, tag && !streq(tag, "<none>:<none>") ? tag : "");
    image->bytes = json_get_u64(item, "Size");
    image->created_wall_usec = json_get_u64(item, "Created") * USEC_PER_SEC;
    image->used_wall_usec = image_last_use(uses, item);
    image->in_use = json_object_get(in_use, image->id);
    image->kept = image_is_listed(subject->settings->cleanup.keep_images, item);
}

static int observe(const struct subject *subject, void *facts) {
    _cleanup_json_ json_t *images = NULL, *containers = NULL, *in_use = json_object();
    struct image_facts *found = facts;
    struct docker_client client;
    const json_t *item;
    size_t i;

    bool listed = docker_connect(subject, &client) &&
                  docker_get(&client, "/images/json", &images) &&
                  docker_get(&client, "/containers/json?all=1", &containers);
    found->outcome = client.outcome;
    if (!listed)
        return 0;

    _cleanup_json_ json_t *uses =
        image_uses_read(&client, usec_between(USEC_PER_DAY, clock_usec(CLOCK_REALTIME)));
    json_array_foreach(containers, i, item)
        json_object_set_new(in_use, json_get_string(item, "ImageID"), json_true());
    /* The engine would refuse to remove one that another is built on. */
    json_array_foreach(images, i, item)
        json_object_set_new(in_use, json_get_string(item, "ParentId"), json_true());
    json_array_foreach(images, i, item) {
        struct image *image = &found->images[found->count];

        if (found->count < IMAGES_MAX && COPY_STRING(image->id, json_get_string(item, "Id")) &&
            docker_name_is_plain(image->id))
            take_image(subject, item, uses, in_use, &found->images[found->count++]);
    }
    return 0;
}

/* The engine adds up every layer's size for the listing. */
static uint64_t timeout_usec(const struct settings *settings) {
    return 4 * settings->docker.timeout_usec + settings->daemon.probe_timeout_usec;
}

DEFINE_USED_SIZE(image_facts, images, count)

const struct probe probe_images = {
    .name = "images",
    .per = PER_RUNNER,
    .rounds = 6,
    .as_runner = true,
    .background = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe,
    .used_size = used_size,
    .timeout_usec = timeout_usec,
};
