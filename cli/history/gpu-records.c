#include "cli/history/gpu-records.h"

#include <inttypes.h>

#include "common/quantity.h"
#include "node/storage/history.h"
#include "node/storage/state.h"

struct gpu_stays stays_read_saved(const char *state_folder) {
    _cleanup_free_ char *path = xasprintf("%s/" STATE_FILE, state_folder);
    _cleanup_json_ json_t *state = NULL;
    struct gpu_stays stays = {0};

    state_read(path, &state);
    fields_read(gpu_stays_fields, &stays, json_object_get(state, STATE_IDENTITIES_KEY));
    return stays;
}

char *stays_describe(const struct gpu_stays *part) {
    const struct gpu_stay *last = &part->items[part->count - 1];
    _cleanup_free_ char *identity = identity_describe(&last->identity);
    struct text text = {0};

    text_addf(&text, "GPU %s%s: %s\n", last->address, last->until_wall_usec ? " (removed)" : "",
              identity);
    FOR_EACH(stay, part->items, part->count) {
        if (!stay->since_wall_usec && !stay->until_wall_usec)
            continue;
        text_addf(&text, "  at %s", stay->address);
        if (stay->since_wall_usec)
            text_addf(&text, " from %s", DATE(stay->since_wall_usec));
        if (stay->until_wall_usec)
            text_addf(&text, " until %s", DATE(stay->until_wall_usec));
        text_addf(&text, "\n");
    }
    return text_take(&text);
}

static void add_lost_job(struct text *text, const struct job_record *job) {
    if (job->outcome == JOB_OUTCOME_REFUSED) {
        text_addf(text, "a job was refused for a fault of this GPU");
        return;
    }
    text_addf(text, "a job met a fault of this GPU; its result is %s",
              job_result_name(job->result));
    FOR_EACH(event, job->events, job->n_events)
        if (event->kind != GPU_EVENT_JOB_BUG)
            text_addf(text, "; %s %s", gpu_event_kind_name(event->kind), event->gpu);
}

static void add_record(struct text *text, const json_t *object) {
    _cleanup_record_ struct history_record record = {0};

    if (history_record_from_json(object, &record) < 0)
        return;
    text_addf(text, "%s  ", DATE(record.wall_usec));
    if (record.type == RECORD_JOB) {
        add_lost_job(text, &record.job);
    } else {
        /* The detail of a recovery may be the output of the operator's command. */
        struct history_record shown = record;
        shown.recovery.detail = record.recovery.check;
        _cleanup_json_ json_t *lines = history_record_describe(&shown);

        text_addf(text, "%s", json_string_value(json_array_get(lines, 0)));
    }
    text_addf(text, "\n");
}

/* `part` is NULL for a GPU whose identity is not known. */
static int add_part(struct text *text, const char *state_folder, const struct gpu_stays *stays,
                    const char *address, const struct gpu_stay *part) {
    struct history_filter filter = {
        .until_wall_usec = UINT64_MAX, .limit = HISTORY_LIMIT_MAX, .stays = *stays, .part = part};
    _cleanup_(history_answer_done) struct history_answer answer = {0};
    _cleanup_json_ json_t *history = NULL;
    const json_t *record;
    size_t i;

    COPY_STRING(filter.gpu, address);
    int r = history_read(state_folder, &filter, NULL, &history);
    if (r < 0)
        return r;
    fields_read(history_answer_fields, &answer, history);

    _cleanup_free_ char *heading = stays_describe(&answer.part);
    text_join(text, "\n", "%s%" PRIu64 " job%s: %" PRIu64 " succeeded, %" PRIu64 " failed\n",
              heading, answer.summary.n_jobs, plural(answer.summary.n_jobs),
              answer.summary.results.of[JOB_RESULT_SUCCEEDED],
              answer.summary.results.of[JOB_RESULT_FAILED]);
    json_array_foreach(json_object_get(history, "records"), i, record)
        add_record(text, record);
    return 0;
}

int gpu_records_for_vendor(const char *state_folder, const struct world *world, struct text *ret) {
    struct gpu_stays stays = stays_read_saved(state_folder);
    int r = 0;

    FOR_EACH(stay, stays.items, stays.count)
        if (r >= 0 && stay == stays_last_of_part(&stays, stay))
            r = add_part(ret, state_folder, &stays, stay->address, stay);
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (r >= 0 && !gpu->has_other_use && !stays_last_at(&stays, gpu->address))
            r = add_part(ret, state_folder, &stays, gpu->address, NULL);
    free(stays.items);
    return r;
}
