/* The engine's images, and what shows of their use. */
#include <inttypes.h>

#include "probes/docker/image-use.h"
#include "probes/probe.h"

/* From this version on, the containerd store says where an image came from. */
#define IDENTITY_API_MINOR 53
struct listing {
    const struct subject *subject;
    struct docker_client client;
    json_t *events, *containers, *uses, *in_use;
    uint64_t nameless_pull_wall_usec;
    json_t *taken; /* the engine's entry for each image in the facts */
};

static void listing_done(struct listing *listing) {
    json_decref(listing->events);
    json_decref(listing->containers);
    json_decref(listing->taken);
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
    for (; (tag = image_tag(item, image->n_tags)); image->n_tags++)
        image->tags_digest += digest_string(DIGEST_START, tag) >> 16 | 1;
    image->bytes = json_get_u64(item, "Size");
    image->shared_bytes = MIN(json_get_u64(item, "SharedSize"), image->bytes);
    image->created_wall_usec = json_get_u64(item, "Created") * USEC_PER_SEC;
    image->used_wall_usec = image_last_use(listing->uses, item);
    image->pulled_wall_usec = image_last_pull(listing->uses, item);
    image->tagged_wall_usec = image_last_tagging(listing->uses, item);
    /* A job may take the mirror's name off an image, once it has given it another. */
    if (!image->pulled_wall_usec && listing->nameless_pull_wall_usec <= image->tagged_wall_usec)
        image->pulled_wall_usec = listing->nameless_pull_wall_usec;
    image->in_use = json_object_get(listing->in_use, image->id);
    image->kept = image_is_listed(settings->cleanup.keep_images, item);
    image->is_named = image_is_listed(settings->cleanup.prune_images, item);
    image->is_brought = image_was_seen_brought(listing->uses, item);
    image->is_pulled = image->tags_digest && is_pulled(listing, item);
    json_array_append(listing->taken, (json_t *)item);
}

/* By the label in GPU_FLAG, or by the one that the runner gives a `container:` or a service. */
static bool is_of_job(const json_t *labels, uint64_t wall_usec, const struct job *job) {
    char label[48];

    PRINT_STRING(label, "%" PRId64 "-%" PRIu64, job->worker.pid, job->worker.start_ticks);
    return wall_usec >= job->start_wall_usec && wall_usec < job->end_wall_usec &&
           (streq(json_get_string(labels, JOB_LABEL), label) ||
            (*job->docker_label && json_object_get(labels, job->docker_label)));
}

/* The events of a container that still runs may have been dropped, so the listing counts too. */
static json_t *list_uses_by(const struct listing *listing, const struct job *job) {
    json_t *uses = must(json_object());
    const json_t *item;
    size_t i;

    json_array_foreach(listing->events, i, item) {
        const json_t *labels = json_object_get(json_object_get(item, "Actor"), "Attributes");

        if (streq(json_get_string(item, "Type"), "container") &&
            streq(json_get_string(item, "Action"), "create") &&
            is_of_job(labels, docker_event_wall_usec(item), job))
            image_uses_note(uses, json_get_string(labels, "image"), docker_event_wall_usec(item));
    }
    json_array_foreach(listing->containers, i, item) {
        /* This time is cut to the second. */
        uint64_t wall_usec =
            MIN((json_get_u64(item, "Created") + 1) * USEC_PER_SEC, job->end_wall_usec - 1);

        if (is_of_job(json_object_get(item, "Labels"), wall_usec, job) &&
            wall_usec >= json_get_u64(item, "Created") * USEC_PER_SEC)
            image_uses_note(uses, json_get_string(item, "ImageID"), wall_usec);
    }
    return uses;
}

static void take_runs(const struct listing *listing, const struct job *job,
                      struct image_facts *found) {
    _cleanup_json_ json_t *uses = list_uses_by(listing, job);

    for (size_t i = 0;
         json_object_size(uses) > 0 && i < found->count && found->n_runs < IMAGE_RUNS_MAX; i++) {
        uint64_t wall_usec = image_last_use(uses, json_array_get(listing->taken, i));

        if (wall_usec)
            found->runs[found->n_runs++] = (struct image_run){i, job->worker, wall_usec};
    }
}

static int observe(const struct subject *subject, void *facts) {
    _cleanup_(listing_done) struct listing listing = {subject, .in_use = json_object(),
                                                      .taken = json_array()};
    _cleanup_json_ json_t *images = NULL;
    struct docker_client *client = &listing.client;
    struct image_facts *found = facts;
    const json_t *item;
    size_t i;

    bool is_there = docker_connect(subject, client);
    client->timeout_usec = IMAGE_REQUEST_TIMEOUT_USEC;
    bool listed = is_there && docker_get(client, "/images/json?shared-size=1", &images) &&
                  docker_get(client, "/containers/json?all=1", &listing.containers);
    found->outcome = client->outcome;
    if (!listed)
        return 0;

    listing.events =
        docker_get_events(client, usec_between(USEC_PER_DAY, clock_usec(CLOCK_REALTIME)));
    listing.uses = image_uses_from_events(listing.events);
    listing.nameless_pull_wall_usec = image_last_nameless_pull(listing.uses, images);
    json_array_foreach(listing.containers, i, item)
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
    FOR_EACH(runner, subject->world->runners, subject->world->n_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            take_runs(&listing, job, found);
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
