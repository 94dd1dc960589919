/* The remedy for a disk that Docker has filled. It removes images, the least recently used first,
 * and old build cache, until there is room.
 *
 * Images are nobody's leftovers, so an image goes only if it can be had again: by a pull, or, when
 * the runners would otherwise go out, by the job that built it. image-book.h remembers which those
 * are. If pruning cannot free enough space, nothing is pruned. */
#include <inttypes.h>

#include "common/fields.h"
#include "daemon/cleanup/remedies/remedy.h"
#include "probes/docker/image-use.h"
#include "probes/host/disk.h"

#define BUILD_CACHE "build cache"
#define BUILD_CACHE_AGE_USEC USEC_PER_DAY
/* Removing an image of tens of GiB takes minutes. */
#define REMOVE_TIMEOUT_USEC (10 * USEC_PER_MINUTE)

/* Without [disk] clean_to, pruning stops a quarter above clean_below, so that it does not begin
 * again at once. */
static bool is_short_of_target(const struct place *place, uint64_t free_bytes,
                               uint64_t total_bytes) {
    const struct disk_limits *limits = &place->roots_limits;
    bool has_target = limits->clean_to.has_amount || limits->clean_to.has_share;

    return limit_is_below(&limits->clean_below, has_target ? free_bytes : free_bytes / 5 * 4,
                          total_bytes) ||
           limit_is_below(&limits->clean_to, free_bytes, total_bytes);
}

/* When the oldest live job on the node began, or UINT64_MAX if there is none. */
static uint64_t oldest_job_wall_usec(const struct world *world) {
    uint64_t wall_usec = UINT64_MAX;

    FOR_EACH(runner, world->runners, world->n_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            if (!job_is_over(job))
                wall_usec = MIN(wall_usec, job->start_wall_usec);
    return wall_usec;
}

/* What it would take to get an image back, the dearest first. */
enum worth {
    WORTH_KEEPING,
    WORTH_A_JOB, /* goes only if the runners would otherwise go out */
    WORTH_A_PULL,
};

struct ranked {
    const struct image *image;
    uint64_t used_wall_usec;
    enum worth worth;
    const char *why_kept; /* set with WORTH_KEEPING */
};

static int compare_uses(const void *a, const void *b) {
    const struct ranked *first = a, *second = b;
    bool tie = first->used_wall_usec == second->used_wall_usec;
    uint64_t x = tie ? first->image->created_wall_usec : first->used_wall_usec,
             y = tie ? second->image->created_wall_usec : second->used_wall_usec;

    return (x > y) - (x < y);
}

static void appraise(const struct remedy_input *input, struct ranked *ranked, bool is_recent,
                     uint64_t job_wall_usec) {
    const struct image *image = ranked->image;
    struct image_origin origin = image_page_find(input->images, image->id).origin;
    /* A tag that was added since may be the operator's, and no pull or job would restore it. */
    bool has_same_tags = origin.tags_digest == image->tags_digest;
    bool can_be_pulled =
        !image->tags_digest || image->is_named || (origin.kind == ORIGIN_PULLED && has_same_tags);
    bool is_of_job = origin.is_by_job && has_same_tags;

    if (image->in_use)
        ranked->why_kept = "a container or another image uses it";
    else if (image->kept)
        ranked->why_kept = "[cleanup] keep_images names it";
    else if (!can_be_pulled && !is_of_job)
        ranked->why_kept = "it cannot be pulled again; [cleanup] prune_images would let it go";
    else if (ranked->used_wall_usec >= job_wall_usec)
        ranked->why_kept = "a running job may be using it";
    else if (is_recent)
        ranked->why_kept = "it is among the last used; see [cleanup] keep_recent";
    else
        ranked->worth = can_be_pulled ? WORTH_A_PULL : WORTH_A_JOB;
}

/* Appraises all images, and returns them with the least recently used first. An image that the book
 * lacks counts as in use now. */
static struct ranked *rank(const struct remedy_input *input, const struct image_facts *found) {
    struct ranked *ranked = xcalloc(found->count + 1, sizeof(*ranked));
    uint64_t job_wall_usec = oldest_job_wall_usec(input->subject.world);

    for (size_t i = 0; i < found->count; i++)
        ranked[i] = (struct ranked){
            .image = &found->images[i],
            .used_wall_usec =
                image_page_find(input->images, found->images[i].id).used_wall_usec ?: UINT64_MAX};
    qsort(ranked, found->count, sizeof(*ranked), compare_uses);
    for (size_t i = 0; i < found->count; i++)
        appraise(input, &ranked[i],
                 found->count - i <= input->subject.settings->cleanup.keep_recent, job_wall_usec);
    return ranked;
}

/* Estimates what removing all images of that worth or less would free. The engine does not say
 * which images share a layer, so all shared layers are taken to be one stack, of which each image
 * uses the lower part. */
static uint64_t estimate_bytes(const struct ranked *ranked, size_t count, enum worth worth) {
    uint64_t own_bytes = 0, going_bytes = 0, staying_bytes = 0;

    FOR_EACH(each, ranked, count) {
        if (each->worth < worth) {
            staying_bytes = MAX(staying_bytes, each->image->shared_bytes);
            continue;
        }
        own_bytes += each->image->bytes - each->image->shared_bytes;
        going_bytes = MAX(going_bytes, each->image->shared_bytes);
    }
    return own_bytes + going_bytes - MIN(going_bytes, staying_bytes);
}

static void add_images(const struct ranked *ranked, size_t count, enum worth worth,
                       bool only_below_fail, struct targets *targets) {
    struct claim claim = {
        .proof =
            worth == WORTH_A_JOB
                ? "a finished job made it and ran it, and Docker's disk is below [disk] fail_below"
                : "Docker's disk is below [disk] clean_below"};

    FOR_EACH(each, ranked, count) {
        const struct image *image = each->image;
        struct target *target =
            each->worth != worth
                ? NULL
                : targets_add(targets, claim, image->id, "image %.100s (%s, last used %s)",
                              *image->name ? image->name : image->id, BYTES(image->bytes),
                              DATE(each->used_wall_usec));

        if (target) {
            target->number = each->used_wall_usec;
            target->only_below_fail = only_below_fail;
        }
    }
}

static void plan(const struct remedy_input *input, struct targets *targets) {
    struct subject subject = input->subject;
    const struct image_facts *found = facts_images(&subject);

    subject.place = runner_image_store(subject.runner);
    const struct disk_facts *disk = subject.place ? facts_disk(&subject) : NULL;
    if (!found || found->outcome.kind != DOCKER_ANSWERED || !disk || disk->error < 0)
        return;
    const struct limit *clean_below = &subject.place->roots_limits.clean_below,
                       *fail_below = &subject.place->roots_limits.fail_below;
    bool is_low = limit_is_below(clean_below, disk->free_bytes, disk->total_bytes),
         is_full = subject.place->is_failing &&
                   limit_is_below(fail_below, disk->free_bytes, disk->total_bytes);
    if (!is_low && !is_full)
        return;

    /* No image goes in vain: pruning must be able to lift the disk above a limit that it is
     * below. */
    _cleanup_free_ struct ranked *ranked = rank(input, found);
    uint64_t after_pulled_bytes =
                 disk->free_bytes + estimate_bytes(ranked, found->count, WORTH_A_PULL),
             after_all_bytes = disk->free_bytes + estimate_bytes(ranked, found->count, WORTH_A_JOB);
    bool can_clean = is_low && !limit_is_below(clean_below, after_pulled_bytes, disk->total_bytes),
         can_save = is_full && !limit_is_below(fail_below, after_all_bytes, disk->total_bytes);

    if (can_clean || can_save)
        add_images(ranked, found->count, WORTH_A_PULL, !can_clean, targets);
    /* The engine is slow to measure its build cache, so that is left to the child. */
    if (input->may_act)
        targets_add(targets, (struct claim){.proof = "Docker's disk is below [disk] clean_below"},
                    BUILD_CACHE, BUILD_CACHE " that has not been used for a day");
    if (can_save)
        add_images(ranked, found->count, WORTH_A_JOB, true, targets);
}

static bool needs_room(const struct place *store, bool only_below_fail) {
    struct disk_facts disk;

    if (!store || place_measure(store, &disk) < 0)
        return false;
    return limit_is_below(&store->roots_limits.fail_below, disk.free_bytes, disk.total_bytes) ||
           (!only_below_fail && is_short_of_target(store, disk.free_bytes, disk.total_bytes));
}

static bool remove_name(struct docker_client client, const char *name, struct outcome *outcome) {
    /* The removal is never forced, so the engine itself refuses an image that a container uses. */
    _cleanup_free_ char *path = xasprintf("/images/%s", name);

    client.timeout_usec = REMOVE_TIMEOUT_USEC;
    if (!docker_name_is_plain(name))
        return false;
    if (docker_call(&client, "DELETE", path, NULL) || client.outcome.http_status == 404)
        return true;
    if (client.outcome.http_status != 409)
        outcome_set(outcome, OUTCOME_FAILED, "%s", docker_failure(&client));
    return false;
}

static void restore_tag(struct docker_client *client, const char *id, const char *name) {
    const char *colon = strrchr(name, ':');
    _cleanup_free_ char *path =
        colon && docker_name_is_plain(name)
            ? xasprintf("/images/%s/tag?repo=%.*s&tag=%s", id, (int)(colon - name), name, colon + 1)
            : NULL;

    if (path)
        docker_call(client, "POST", path, NULL);
}

/* The plan may be minutes old. The image stays if it has been used since, if that cannot be told,
 * or if it now has a name in [cleanup] keep_images. */
static void remove_image(const struct subject *subject, struct docker_client *client,
                         const struct target *target, struct outcome *outcome) {
    _cleanup_free_ char *path = xasprintf("/images/%s/json", target->id);
    _cleanup_json_ json_t *events = docker_get_events(client, target->number), *reply = NULL;
    _cleanup_(image_uses_done) struct image_uses uses = image_uses_from_events(events);

    if (!events && client->outcome.http_status != 404) {
        outcome_set(outcome, OUTCOME_FAILED, "its use cannot be told: %s", docker_failure(client));
        return;
    }
    if (!docker_get(client, path, &reply))
        return;
    struct docker_image image = docker_image_read(reply);
    if (image_uses_find(&uses, &image).used_wall_usec > target->number ||
        image_is_listed(subject->settings->cleanup.keep_images, &image))
        return;

    /* The engine refuses to remove by id an image with tags in several repositories, so all tags
     * but the first go by name. If the image then cannot go, it gets those tags back. */
    const json_t *tags = image.tags;
    size_t next = 1;
    while (next < json_array_size(tags) &&
           remove_name(*client, json_string_value(json_array_get(tags, next)) ?: "", outcome))
        next++;
    if (next >= json_array_size(tags) && remove_name(*client, target->id, outcome)) {
        outcome_set(outcome, OUTCOME_CLEANED, "removed");
        return;
    }
    while (--next > 0)
        restore_tag(client, target->id, json_string_value(json_array_get(tags, next)) ?: "");
}

/* An item of BuildCache, in the engine's reply to /system/df. */
struct cache_record {
    bool is_in_use;
    uint64_t used_wall_usec, bytes;
};

static const struct field cache_record_fields[] = {
    FIELD(struct cache_record, "InUse", is_in_use),
    FIELD_DATE(struct cache_record, "LastUsedAt", used_wall_usec),
    FIELD(struct cache_record, "Size", bytes),
    {0},
};

/* Whether removing the old build cache would lift the disk above a limit that it is below. */
static bool build_cache_would_help(const struct place *store, struct docker_client *client,
                                   uint64_t age_usec) {
    const struct disk_limits *limits = &store->roots_limits;
    const struct limit *const steps[] = {&limits->clean_below, &limits->fail_below};
    uint64_t bytes = 0, wall_usec = clock_usec(CLOCK_REALTIME);
    _cleanup_json_ json_t *usage = NULL;
    struct disk_facts disk;
    const json_t *item;
    size_t i;

    if (!docker_get(client, "/system/df?type=build-cache", &usage) ||
        place_measure(store, &disk) < 0)
        return false;
    json_array_foreach(json_object_get(usage, "BuildCache"), i, item) {
        struct cache_record record = {0};

        fields_read(cache_record_fields, &record, item);
        if (!record.is_in_use && usec_between(record.used_wall_usec, wall_usec) > age_usec)
            bytes += record.bytes;
    }
    FOR_EACH(limit, steps, ELEMENTSOF(steps))
        if (limit_is_below(*limit, disk.free_bytes, disk.total_bytes) &&
            !limit_is_below(*limit, disk.free_bytes + bytes, disk.total_bytes))
            return true;
    return false;
}

static void prune_build_cache(const struct subject *subject, struct docker_client *client,
                              bool goes_alone, struct outcome *outcome) {
    /* Cache that a running job may have used stays, even if that job is more than a day old. */
    uint64_t age_usec = MAX(BUILD_CACHE_AGE_USEC, usec_between(oldest_job_wall_usec(subject->world),
                                                               clock_usec(CLOCK_REALTIME)));
    _cleanup_free_ char *filters =
                            xasprintf("{\"until\":[\"%" PRIu64 "s\"]}", age_usec / USEC_PER_SEC),
                        *escaped = http_escape(filters),
                        *path = xasprintf("/build/prune?all=1&filters=%s", escaped);
    _cleanup_text_ struct text body = {0};

    client->timeout_usec = REMOVE_TIMEOUT_USEC;
    if ((goes_alone &&
         !build_cache_would_help(runner_image_store(subject->runner), client, age_usec)) ||
        !docker_call(client, "POST", path, &body))
        return;

    _cleanup_json_ json_t *result = json_loads(text_string(&body), 0, NULL);
    uint64_t bytes = json_get_u64(result, "SpaceReclaimed");

    if (bytes > 0)
        outcome_set(outcome, OUTCOME_CLEANED, "%s removed", BYTES(bytes));
}

static int apply(const struct remedy_input *input, const struct targets *targets,
                 struct work *work) {
    const struct place *store = runner_image_store(input->subject.runner);
    struct docker_client client;

    if (!docker_connect(&input->subject, &client))
        return client.outcome.error ?: -ENOTCONN;
    client.timeout_usec = IMAGE_REQUEST_TIMEOUT_USEC;
    for (size_t i = 0; i < targets->count; i++) {
        /* The disk is measured before each removal, so that no more goes than is needed. */
        if (!needs_room(store, targets->items[i].only_below_fail))
            continue;
        if (streq(targets->items[i].id, BUILD_CACHE))
            prune_build_cache(&input->subject, &client, targets->count == 1, &work->outcomes[i]);
        else
            remove_image(&input->subject, &client, &targets->items[i], &work->outcomes[i]);
    }
    if (needs_room(store, false))
        PRINT_STRING(work->remark,
                     "pruning cannot free enough under %.100s: the rest is in use, kept, cannot be "
                     "pulled again, or is no image",
                     store->path);
    return 0;
}

static bool is_on(const struct settings *settings) {
    return settings->cleanup.images;
}

static void explain(const struct remedy_input *input, const struct place *place,
                    struct kept_list *list) {
    const struct image_facts *found = facts_images(&input->subject);

    if (!place->holds_images)
        return;
    if (!is_on(input->subject.settings))
        kept_list_add(list, place,
                      (struct kept_item){.what = "every image", .why = "[cleanup] images is no"});
    if (!input->may_act || !found)
        return;
    _cleanup_free_ struct ranked *ranked = rank(input, found);

    FOR_EACH(each, ranked, found->count) {
        struct kept_item item = {.bytes = each->image->bytes, .n_files = 1};

        PRINT_STRING(item.what, "image %s",
                     *each->image->name ? each->image->name : each->image->id);
        COPY_STRING(item.why, each->why_kept ?: NOT_ENOUGH);
        COPY_STRING(item.owner, input->subject.runner->name);
        kept_list_add(list, place, item);
    }
}

const struct remedy remedy_images = {
    .name = "images",
    .phase = PHASE_BACKGROUND,
    .needs = PROBE_BIT(images) | PROBE_BIT(disk),
    .as_runner = true,
    .timeout_usec = USEC_PER_HOUR,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
    .explain = explain,
};
