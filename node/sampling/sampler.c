#include <sys/eventfd.h>

#include "common/file.h"
#include "common/timer.h"
#include "node/sampling/batch.h"

static int on_bell(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    struct sampler *sampler = userdata;

    eventfd_read(fd, &(eventfd_t){0});
    FOR_EACH(batch, sampler->batches, sampler->n_batches)
        batch_collect_if_done(*batch);
    return 0;
}

int sampler_new(sd_event *event, const char *sysroot, const char *recording_path,
                void (*on_samples)(void *userdata), void *userdata, struct sampler **ret) {
    struct sampler *sampler = *ret = xcalloc(1, sizeof(*sampler));

    *sampler = (struct sampler){
        .event = event,
        .sysroot = sysroot,
        .recording_path = recording_path,
        .on_samples = on_samples,
        .userdata = userdata,
        .bell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    if (sampler->bell_fd < 0)
        return negative_errno();
    return sd_event_add_io(event, &sampler->bell_source, sampler->bell_fd, EPOLLIN, on_bell,
                           sampler);
}

static void slot_free(struct slot *slot) {
    free(slot->facts);
    free(slot->earlier_facts);
    free(slot->key);
    free(slot);
}

void sampler_free(struct sampler *sampler) {
    if (!sampler)
        return;
    while (sampler->n_batches > 0)
        batch_abandon(sampler->batches[0]);
    free(sampler->batches);
    FOR_EACH(slot, sampler->slots, sampler->n_slots)
        slot_free(*slot);
    free(sampler->slots);
    json_decref(sampler->inherited_stuck);
    sd_event_source_disable_unref(sampler->news_timer);
    sd_event_source_disable_unref(sampler->bell_source);
    closep(&sampler->bell_fd);
    free(sampler);
}

void sampler_begin_update(struct sampler *sampler) {
    FOR_EACH(slot, sampler->slots, sampler->n_slots)
        (*slot)->kept = false;
}

/* Updates name the slots in much the same sequence each time, so a search that goes on after the
 * last match usually ends at its first step. */
static struct slot *find_slot(struct sampler *sampler, const char *key) {
    for (size_t n_tried = 0; n_tried < sampler->n_slots; n_tried++) {
        struct slot *slot = sampler->slots[sampler->next_index++ % sampler->n_slots];

        if (streq(slot->key, key))
            return slot;
    }
    return NULL;
}

static const char *subject_id(const struct subject *subject) {
    if (subject->runner)
        return subject->runner->id;
    return subject->gpu ? subject->gpu->address : "";
}

struct sample *sampler_keep(struct sampler *sampler, enum probe_id probe,
                            const struct subject *subject, uint64_t inputs) {
    _cleanup_free_ char *key = xasprintf("%s %s %s", probe_get(probe)->name, subject_id(subject),
                                         subject->place ? subject->place->path : "");
    struct slot *slot = find_slot(sampler, key);

    if (!slot) {
        slot = *ARRAY_APPEND(sampler->slots, sampler->n_slots) = xcalloc(1, sizeof(*slot));
        *slot = (struct slot){.probe = probe, .key = TAKE_PTR(key)};
    }
    if (slot->inputs != inputs || slot->valid_since_usec == 0)
        slot->valid_since_usec = slot->wanted_usec = now_usec();
    slot->inputs = inputs;
    slot->subject = *subject;
    slot->kept = true;
    return &slot->sample;
}

void sampler_end_update(struct sampler *sampler) {
    size_t count = 0;

    /* A slot stays for as long as its child does, in case its subject comes back. */
    FOR_EACH(slot, sampler->slots, sampler->n_slots) {
        if (!(*slot)->kept)
            (*slot)->valid_since_usec = 0;
        if ((*slot)->kept || (*slot)->batch)
            sampler->slots[count++] = *slot;
        else
            slot_free(*slot);
    }
    sampler->n_slots = count;
}

bool sample_refresh(const struct sample *sample, uint64_t since_usec) {
    struct slot *slot = (struct slot *)sample;

    if (!slot)
        return true;
    slot->wanted_usec = MAX(slot->wanted_usec, since_usec);
    return sample->started_usec >= MAX(since_usec, slot->valid_since_usec) ||
           (sample->error == -ETIME && slot->stalled);
}

bool sample_renew(const struct sample *sample, uint64_t since_usec) {
    struct slot *slot = (struct slot *)sample;

    if (!slot)
        return true;
    slot->renewal_wanted_usec = MAX(slot->renewal_wanted_usec, since_usec);
    return sample_refresh(sample, since_usec) &&
           (slot->renewed_usec >= since_usec || slot->stalled);
}

uint64_t sample_version(const struct sample *sample) {
    return sample ? ((const struct slot *)sample)->version : 0;
}

bool sampler_take_reshape(struct sampler *sampler) {
    bool must_reshape = sampler->must_reshape;

    sampler->must_reshape = false;
    return must_reshape;
}

static bool is_about_to_answer_first(const struct sample *sample) {
    const struct slot *slot = (const struct slot *)sample;

    return slot && sample->started_usec == 0 && slot->batch && !slot->stalled;
}

static bool awaits_first_pings(const struct world *world) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (is_about_to_answer_first((*runner)->samples[PROBE_runner_files]) ||
            is_about_to_answer_first((*runner)->samples[PROBE_docker_ping]))
            return true;
    return false;
}

static bool is_due(const struct slot *slot) {
    const struct probe *probe = probe_get(slot->probe);
    uint64_t after =
        probe->after | (probe->as_runner ? PROBE_BIT(account) | PROBE_BIT(runner_process) : 0);

    if (!slot->kept || slot->batch ||
        (slot->sample.started_usec >= slot->wanted_usec && !slot_needs_renewal(slot)))
        return false;
    /* The pings tell who shares an engine, so its other probes wait for every runner's first ping.
     */
    if (probe->of_engine && slot->subject.world->n_runners > 1) {
        after |= PROBE_BIT(docker_ping);
        if (awaits_first_pings(slot->subject.world))
            return false;
    }
    for (enum probe_id id = 0; id < PROBE_COUNT; id++) {
        const struct sample *sample = after & BIT(id) ? subject_sample(&slot->subject, id) : NULL;
        if (sample && sample->started_usec == 0)
            return false;
    }
    return true;
}

/* Fails the slot if a child of an earlier daemon is still stuck in its probe. */
static bool has_inherited_child(struct sampler *sampler, struct slot *slot) {
    const json_t *child = json_object_get(sampler->inherited_stuck, slot->key);

    if (!child)
        return false;
    if (process_is_alive(process_id_from_json(child))) {
        sampler->must_reshape |=
            slot_store_error(slot, now_usec(), -ETIME, json_get_string(child, "reading"));
        slot->sample.stuck_since_usec = slot->sample.stuck_since_usec ?: now_usec();
        return true;
    }
    slot->sample.stuck_since_usec = 0;
    json_object_del(sampler->inherited_stuck, slot->key);
    return false;
}

/* Fails the slot if its probe must run as a runner's user who is not known. */
static bool lacks_identity(struct sampler *sampler, struct slot *slot) {
    if (!slot_user(slot) || slot_user(slot)->has_credentials)
        return false;

    const struct sample *account = subject_sample(&slot->subject, PROBE_account);
    sampler->must_reshape |=
        slot_store_error(slot, now_usec(), account->error ?: -ESRCH, account->reading);
    return true;
}

/* Outside a round, slow probes get children of their own, so that no hook waits behind one. */
static bool can_share_child(const struct slot *a, const struct slot *b, enum occasion occasion) {
    const struct probe *first = probe_get(a->probe), *second = probe_get(b->probe);

    if (first->alone || second->alone || first->background != second->background ||
        slot_user(a) != slot_user(b))
        return false;
    if (occasion == FOR_SURVEY)
        return probe_asks_firmware(first) == probe_asks_firmware(second);
    return occasion == FOR_ROUND || (first->rounds == 0) == (second->rounds == 0);
}

/* Quick probes come first, and last those that wait for firmware or an engine. */
static int rank(const struct probe *probe) {
    if (probe->rounds == 0)
        return 0;
    return probe->of_engine || probe_asks_firmware(probe) ? 2 : 1;
}

/* A probe that was late last time goes last. Among equals, root's child starts first, since it has
 * the most to read. */
static int compare_turns(const void *a, const void *b) {
    const struct slot *first = *(struct slot *const *)a, *second = *(struct slot *const *)b;
    const struct probe *first_probe = probe_get(first->probe),
                       *second_probe = probe_get(second->probe);

    if ((first->sample.error == -ETIME) != (second->sample.error == -ETIME))
        return first->sample.error == -ETIME ? 1 : -1;
    if (rank(first_probe) != rank(second_probe))
        return rank(first_probe) - rank(second_probe);
    if (first_probe->as_runner != second_probe->as_runner)
        return first_probe->as_runner ? 1 : -1;
    return (int)first->probe - (int)second->probe;
}

bool sampler_run(struct sampler *sampler, enum occasion occasion) {
    _cleanup_free_ struct slot **due = NULL;
    size_t n_due = 0;
    bool failed = false;

    FOR_EACH(batch, sampler->batches, sampler->n_batches)
        batch_collect_if_awaited(*batch);
    /* A sample that has just come in may tell a runner's user or variables. A probe that started
     * without them would fail, and the runner would then seem to have every GPU. */
    if (sampler->must_reshape) {
        sampler->on_samples(sampler->userdata);
        return false;
    }
    FOR_EACH(slot, sampler->slots, sampler->n_slots) {
        if (!is_due(*slot))
            continue;
        (*slot)->is_renewing = slot_needs_renewal(*slot);
        if (has_inherited_child(sampler, *slot) || lacks_identity(sampler, *slot))
            failed = true;
        else
            *ARRAY_APPEND(due, n_due) = *slot;
    }
    if (due)
        qsort(due, n_due, sizeof(struct slot *), compare_turns);

    for (size_t i = 0; i < n_due; i++) {
        struct slot **group = NULL;
        size_t count = 0;

        if (!due[i])
            continue;
        *ARRAY_APPEND(group, count) = due[i];
        for (size_t j = i + 1; j < n_due; j++)
            if (due[j] && can_share_child(due[i], due[j], occasion))
                *ARRAY_APPEND(group, count) = TAKE_PTR(due[j]);
        batch_start(sampler, group, count);
    }
    if (failed)
        sampler->on_samples(sampler->userdata);
    return n_due > 0;
}

json_t *sampler_save_stuck(const struct sampler *sampler) {
    json_t *stuck =
        must(sampler->inherited_stuck ? json_copy(sampler->inherited_stuck) : json_object());

    FOR_EACH(each, sampler->slots, sampler->n_slots) {
        const struct slot *slot = *each;
        struct process child;

        if (!slot->batch || !slot->sample.stuck_since_usec ||
            process_read(batch_pid(slot->batch), &child) < 0 || child.state != 'D')
            continue;

        json_t *entry = process_id_to_json(child.id);
        json_object_set_new(entry, "reading", json_text(slot->sample.reading));
        json_object_set_new(stuck, slot->key, entry);
    }
    return stuck;
}

void sampler_load_stuck(struct sampler *sampler, json_t *stuck) {
    const char *key;
    json_t *child;

    json_decref(sampler->inherited_stuck);
    sampler->inherited_stuck = must(json_object());
    json_object_foreach(stuck, key, child)
        if (process_is_alive(process_id_from_json(child)))
            json_object_set(sampler->inherited_stuck, key, child);
}
