/* The engine's images, and what shows of their use. */
#include "probes/docker/image-use.h"
#include "probes/probe.h"

/* From this version on, the containerd store says where an image came from. */
#define IDENTITY_API_MINOR 53
struct listing {
    const struct subject *subject;
    struct docker_client client;
    json_t *uses, *in_use;
};

static void listing_done(struct listing *listing) {
    json_decref(listing->uses);
    json_decref(listing->in_use);
}

static bool store_needs_room(const struct subject *of_runner) {
    struct subject subject = *of_runner;

    subject.place = runner_image_store(subject.runner);
    const struct disk_facts *disk = subject.place ? facts_disk(&subject) : NULL;

    return disk && limit_is_below(&subject.place->roots_limits.clean_below, disk->free_bytes,
                                  disk->total_bytes);
}

/* It costs a request for each image, so it is asked only once that matters. */
static bool has_identity_of_pull(struct listing *listing, const json_t *item) {
    _cleanup_free_ char *path =
        xasprintf("/v1.%d/images/%s/json", IDENTITY_API_MINOR, json_get_string(item, "Id"));
    _cleanup_json_ json_t *details = NULL, *repositories = json_array();
    const json_t *pull;
    size_t i;

    if (listing->client.api_minor < IDENTITY_API_MINOR || !store_needs_room(listing->subject) ||
        !docker_get(&listing->client, path, &details))
        return false;
    json_array_foreach(json_object_get(json_object_get(details, "Identity"), "Pull"), i, pull)
        json_array_append(repositories, json_object_get(pull, "Repository"));
    return image_tags_are_within(item, repositories);
}

/* In Docker's classic store, an image has a digest only for a repository that it was pulled from or
 * pushed to. The containerd store and podman give every image one. */
static bool is_pulled(struct listing *listing, const json_t *item) {
    const struct docker_info_facts *engine = facts_docker_info(listing->subject);

    if (engine && engine->described && !engine->containerd_store && !engine->podman)
        return image_tags_are_within(item, json_object_get(item, "RepoDigests"));
    return image_was_seen_pulled(listing->uses, item) || has_identity_of_pull(listing, item);
}

static void take_image(struct listing *listing, const json_t *item, struct image *image) {
    const struct settings *settings = listing->subject->settings;
    const char *tag;

    COPY_STRING(image->name, image_tag(item, 0) ?: "");
    for (size_t i = 0; (tag = image_tag(item, i)); i++)
        image->tags_digest += digest_string(DIGEST_START, tag) >> 16 | 1;
    image->bytes = json_get_u64(item, "Size");
    image->shared_bytes = MIN(json_get_u64(item, "SharedSize"), image->bytes);
    image->created_wall_usec = json_get_u64(item, "Created") * USEC_PER_SEC;
    image->used_wall_usec = image_last_use(listing->uses, item);
    image->in_use = json_object_get(listing->in_use, image->id);
    image->kept = image_is_listed(settings->cleanup.keep_images, item);
    image->is_named = image_is_listed(settings->cleanup.prune_images, item);
    image->is_brought = image_was_seen_brought(listing->uses, item);
    image->is_pulled = image->tags_digest && is_pulled(listing, item);
}

static int observe(const struct subject *subject, void *facts) {
    _cleanup_(listing_done) struct listing listing = {subject, .in_use = json_object()};
    _cleanup_json_ json_t *images = NULL, *containers = NULL;
    struct docker_client *client = &listing.client;
    struct image_facts *found = facts;
    const json_t *item;
    size_t i;

    bool is_there = docker_connect(subject, client);
    client->timeout_usec = IMAGE_REQUEST_TIMEOUT_USEC;
    bool listed = is_there && docker_get(client, "/images/json?shared-size=1", &images) &&
                  docker_get(client, "/containers/json?all=1", &containers);
    found->outcome = client->outcome;
    if (!listed)
        return 0;

    listing.uses = image_uses_read(client, usec_between(USEC_PER_DAY, clock_usec(CLOCK_REALTIME)));
    json_array_foreach(containers, i, item)
        json_object_set_new(listing.in_use, json_get_string(item, "ImageID"), json_true());
    /* The engine would refuse to remove one that another is built on. */
    json_array_foreach(images, i, item)
        json_object_set_new(listing.in_use, json_get_string(item, "ParentId"), json_true());
    json_array_foreach(images, i, item) {
        struct image *image = &found->images[found->count];

        if (found->count < IMAGES_MAX && COPY_STRING(image->id, json_get_string(item, "Id")) &&
            docker_name_is_plain(image->id))
            take_image(&listing, item, &found->images[found->count++]);
    }
    return 0;
}

static uint64_t timeout_usec(const struct settings *settings) {
    return 4 * IMAGE_REQUEST_TIMEOUT_USEC;
}

DEFINE_USED_SIZE(image_facts, images, count)

const struct probe probe_images = {
    .name = "images",
    .per = PER_RUNNER,
    .rounds = 6,
    .as_runner = true,
    .background = true,
    .after = PROBE_BIT(runner_files) | PROBE_BIT(docker_info),
    .observe = observe,
    .used_size = used_size,
    .timeout_usec = timeout_usec,
};
