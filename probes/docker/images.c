/* Lists an engine's images, with what its containers and events show of their use and origin.
 * Cleanup decides from that which of them may go. */
#include <inttypes.h>

#include "probes/docker/image-use.h"
#include "probes/probe.h"

/* From this version on, the containerd store says where an image came from. */
#define IDENTITY_API_MINOR 53

struct listing {
    const struct subject *subject;
    struct docker_client client;
    json_t *images, *containers, *events; /* the engine's replies */
    struct image_uses uses;
    uint64_t nameless_pull_wall_usec;
    /* For each of the runners' jobs, the images that its containers were made from. */
    size_t n_jobs;
    struct job_uses {
        const struct job *job;
        struct image_uses uses;
    } * jobs;
};

static void listing_done(struct listing *listing) {
    json_decref(listing->images);
    json_decref(listing->containers);
    json_decref(listing->events);
    image_uses_done(&listing->uses);
    FOR_EACH(job, listing->jobs, listing->n_jobs)
        image_uses_done(&job->uses);
    free(listing->jobs);
}

static bool store_needs_room(const struct subject *of_runner) {
    struct subject subject = *of_runner;

    subject.place = runner_image_store(subject.runner);
    const struct disk_facts *disk = subject.place ? facts_disk(&subject) : NULL;

    return disk && limit_is_below(&subject.place->roots_limits.clean_below, disk->free_bytes,
                                  disk->total_bytes);
}

/* This costs a request for each image, so the engine is asked only when its disk needs room. */
static bool has_identity_of_pull(struct listing *listing, const struct docker_image *item) {
    _cleanup_free_ char *path = xasprintf("/v1.%d/images/%s/json", IDENTITY_API_MINOR, item->id);
    _cleanup_json_ json_t *reply = NULL, *repositories = json_array();
    const json_t *pull;
    size_t i;

    if (listing->client.api_minor < IDENTITY_API_MINOR || !store_needs_room(listing->subject) ||
        !docker_get(&listing->client, path, &reply))
        return false;
    struct docker_image details = docker_image_read(reply);

    json_array_foreach(details.pulls, i, pull)
        json_array_append(repositories, json_object_get(pull, "Repository"));
    return image_tags_are_within(item, repositories);
}

/* In Docker's classic store, an image has a digest only for a repository that it was pulled from or
 * pushed to. The containerd store and podman give every image one. */
static bool is_pulled(struct listing *listing, const struct docker_image *item) {
    const struct docker_info_facts *engine = facts_docker_info(listing->subject);

    if (engine && engine->described && !engine->containerd_store && !engine->podman)
        return image_tags_are_within(item, item->digests);
    return image_was_seen_pulled(&listing->uses, item) || has_identity_of_pull(listing, item);
}

static void describe(struct listing *listing, const struct docker_image *item,
                     struct image *image) {
    const struct settings *settings = listing->subject->settings;
    struct image_use use = image_uses_find(&listing->uses, item);
    const char *tag;

    COPY_STRING(image->name, image_tag(item, 0) ?: "");
    for (; (tag = image_tag(item, image->n_tags)); image->n_tags++)
        image->tags_digest += digest_string(DIGEST_START, tag) >> 16 | 1;
    image->bytes = item->bytes;
    image->shared_bytes = MIN(item->shared_bytes, item->bytes);
    image->created_wall_usec = item->created_wall_sec * USEC_PER_SEC;
    image->used_wall_usec = use.used_wall_usec;
    image->pulled_wall_usec = use.pulled_wall_usec;
    image->tagged_wall_usec = use.tagged_wall_usec;
    /* A job may pull an image from a mirror, give it another name, and take the mirror's off. */
    if (!image->pulled_wall_usec && listing->nameless_pull_wall_usec <= image->tagged_wall_usec)
        image->pulled_wall_usec = listing->nameless_pull_wall_usec;
    image->kept = image_is_listed(settings->cleanup.keep_images, item);
    image->is_named = image_is_listed(settings->cleanup.prune_images, item);
    image->is_brought = use.is_brought;
    image->is_pulled = image->tags_digest && is_pulled(listing, item);
}

/* A job's container has the label in GPU_FLAG, or the one that the runner gives a `container:` or a
 * service. */
static bool is_of_job(const struct docker_labels *labels, uint64_t wall_usec,
                      const struct job *job) {
    char label[48];

    if (wall_usec < job->start_wall_usec || wall_usec >= job->end_wall_usec)
        return false;
    PRINT_STRING(label, "%" PRId64 "-%" PRIu64, job->worker.pid, job->worker.start_ticks);
    return streq(labels->job, label) || docker_has_label(labels, job->docker_label);
}

/* The events of a container that still runs may have been dropped, so the listing counts too. */
static void list_uses_by_jobs(struct listing *listing) {
    const struct world *world = listing->subject->world;
    const json_t *object;
    size_t i;

    FOR_EACH(runner, world->runners, world->n_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            ARRAY_APPEND(listing->jobs, listing->n_jobs)->job = job;
    json_array_foreach(listing->events, i, object) {
        struct docker_event event = docker_event_read(object);

        if (event.type != DOCKER_OF_CONTAINER || event.action != DOCKER_DID_CREATE)
            continue;
        FOR_EACH(each, listing->jobs, listing->n_jobs)
            if (is_of_job(&event.labels, event.wall_usec, each->job))
                image_uses_note(&each->uses, event.image, event.wall_usec);
    }
    json_array_foreach(listing->containers, i, object) {
        _cleanup_(docker_container_done) struct docker_container item =
            docker_container_read(object);
        uint64_t earliest_usec = item.created_wall_sec * USEC_PER_SEC;

        FOR_EACH(each, listing->jobs, listing->n_jobs) {
            /* The listing gives only the second, so take its last moment within the job. */
            uint64_t wall_usec = MIN(earliest_usec + USEC_PER_SEC, each->job->end_wall_usec - 1);

            if (wall_usec >= earliest_usec && is_of_job(&item.labels, wall_usec, each->job))
                image_uses_note(&each->uses, item.image_id, wall_usec);
        }
    }
}

static void take_image(struct listing *listing, const json_t *object, struct image_facts *found) {
    struct docker_image item = docker_image_read(object);
    size_t index = found->count;

    if (index == IMAGES_MAX || !COPY_STRING(found->images[index].id, item.id) ||
        !docker_name_is_plain(item.id))
        return;
    describe(listing, &item, &found->images[found->count++]);
    FOR_EACH(each, listing->jobs, listing->n_jobs) {
        uint64_t wall_usec =
            each->uses.count > 0 ? image_uses_find(&each->uses, &item).used_wall_usec : 0;

        if (wall_usec && found->n_runs < IMAGE_RUNS_MAX)
            found->runs[found->n_runs++] = (struct image_run){
                .image = index, .job = each->job->worker, .wall_usec = wall_usec};
    }
}

static void mark_in_use(struct image_facts *found, const char *id) {
    for (size_t i = 0; *id && i < found->count; i++)
        found->images[i].in_use |= streq(found->images[i].id, id);
}

/* The engine would refuse to remove an image that has a container, or that another is built on. */
static void mark_those_in_use(const struct listing *listing, struct image_facts *found) {
    const json_t *object;
    size_t i;

    json_array_foreach(listing->containers, i, object) {
        _cleanup_(docker_container_done) struct docker_container item =
            docker_container_read(object);

        mark_in_use(found, item.image_id);
    }
    json_array_foreach(listing->images, i, object) {
        struct docker_image item = docker_image_read(object);

        mark_in_use(found, item.parent_id);
    }
}

static int observe(const struct subject *subject, void *facts) {
    _cleanup_(listing_done) struct listing listing = {.subject = subject};
    struct docker_client *client = &listing.client;
    struct image_facts *found = facts;
    const json_t *object;
    size_t i;

    bool is_there = docker_connect(subject, client);
    client->timeout_usec = IMAGE_REQUEST_TIMEOUT_USEC;
    bool listed = is_there && docker_get(client, "/images/json?shared-size=1", &listing.images) &&
                  docker_get(client, "/containers/json?all=1", &listing.containers);
    found->outcome = client->outcome;
    if (!listed)
        return 0;

    listing.events =
        docker_get_events(client, usec_between(USEC_PER_DAY, clock_usec(CLOCK_REALTIME)));
    listing.uses = image_uses_from_events(listing.events);
    listing.nameless_pull_wall_usec = image_last_nameless_pull(&listing.uses, listing.images);
    list_uses_by_jobs(&listing);
    json_array_foreach(listing.images, i, object)
        take_image(&listing, object, found);
    mark_those_in_use(&listing, found);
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
    .used_size = image_facts_size,
    .timeout_usec = timeout_usec,
};
