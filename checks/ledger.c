#include "checks/ledger.h"

#include "common/fields.h"

static struct ledger_entry *add_entry(struct ledger *ledger, const char *key) {
    struct ledger_entry *entry = ARRAY_APPEND(ledger->entries, ledger->count);

    entry->key = xstrdup(key);
    entry->digest = digest_string(DIGEST_START, key);
    return entry;
}

static struct ledger_entry *find_entry(const struct subject *subject, const char *name) {
    struct ledger *ledger = subject->world->ledger;
    const char *words[] = {ledger->check, " ", subject_name(subject), " ", name};
    char key[160], *end = key;

    /* With snprintf(), the keys took a tenth of each pass. */
    FOR_EACH(word, words, ELEMENTSOF(words))
        end = mempcpy(end, *word, strnlen(*word, sizeof(key) - 1 - (size_t)(end - key)));
    *end = '\0';

    uint64_t digest = digest_string(DIGEST_START, key);

    /* Each pass asks in much the same sequence, so the search rarely takes more than two steps. */
    for (size_t n_tried = 0; n_tried < ledger->count; n_tried++) {
        size_t index = (ledger->last_found + n_tried) % ledger->count;
        struct ledger_entry *entry = &ledger->entries[index];

        if (entry->digest == digest && streq(entry->key, key)) {
            ledger->last_found = index;
            return entry;
        }
    }
    return add_entry(ledger, key);
}

uint64_t ledger_since_cleared(const struct subject *subject, const char *name, uint64_t value) {
    struct ledger_entry *entry = find_entry(subject, name);

    /* The counter has started over, as it does when the driver is loaded again. */
    if (value < entry->baseline)
        entry->baseline = 0;
    subject->world->ledger->changed |= value != entry->count;
    entry->count = value;
    return value - entry->baseline;
}

uint64_t ledger_within(const struct subject *subject, const char *name, uint64_t value,
                       uint64_t window_usec) {
    struct ledger_entry *entry = find_entry(subject, name);
    uint64_t time_usec = subject->world->ledger->now.usec;

    if (value < entry->value)
        entry->n_marks = 0;
    while (entry->n_marks > 0 && time_usec - entry->marks[0].usec > window_usec)
        memmove(entry->marks, entry->marks + 1, --entry->n_marks * sizeof(entry->marks[0]));

    /* Rises that lie close together share a mark, so that the marks span the window. */
    bool needs_mark = entry->n_marks == 0 || time_usec - entry->marks[entry->n_marks - 1].usec >
                                                 window_usec / (LEDGER_MARKS - 2);
    if (entry->has_value && value > entry->value && needs_mark && entry->n_marks < LEDGER_MARKS) {
        entry->marks[entry->n_marks].usec = time_usec;
        entry->marks[entry->n_marks++].value = entry->value;
    }
    entry->value = value;
    entry->has_value = true;
    return entry->n_marks > 0 ? value - entry->marks[0].value : 0;
}

static uint64_t raise_best(const struct subject *subject, const char *name, uint64_t value,
                           bool outlives_boot) {
    struct ledger_entry *entry = find_entry(subject, name);

    subject->world->ledger->changed |= value > entry->best;
    entry->outlives_boot = outlives_boot;
    entry->best = MAX(entry->best, value);
    return entry->best;
}

uint64_t ledger_best(const struct subject *subject, const char *name, uint64_t value) {
    return raise_best(subject, name, value, false);
}

uint64_t ledger_best_ever(const struct subject *subject, const char *name, uint64_t value) {
    return raise_best(subject, name, value, true);
}

uint64_t ledger_seen(const struct subject *subject, const char *name, uint64_t bits) {
    return ledger_best(subject, name, find_entry(subject, name)->best | bits);
}

uint64_t ledger_seen_ever(const struct subject *subject, const char *name, uint64_t bits) {
    return ledger_best_ever(subject, name, find_entry(subject, name)->best | bits);
}

void ledger_forget(const struct subject *subject, const char *name) {
    find_entry(subject, name)->best = 0;
    subject->world->ledger->changed = true;
}

uint64_t ledger_stalled_usec(const struct subject *subject, const char *name, uint64_t value,
                             uint64_t sampled_usec) {
    struct ledger_entry *entry = find_entry(subject, name);

    bool moves = entry->has_value && value != entry->value;
    subject->world->ledger->changed |= moves && !entry->has_moved;
    entry->has_moved |= moves;
    if (moves || !entry->has_value)
        entry->value_changed_usec = sampled_usec;
    entry->value = value;
    entry->has_value = true;
    return entry->has_moved ? usec_between(entry->value_changed_usec, sampled_usec) : USEC_NEVER;
}

const char *ledger_replaced(const struct subject *subject, const char *name, const char *text,
                            uint64_t window_usec) {
    struct ledger *ledger = subject->world->ledger;
    struct ledger_entry *entry = find_entry(subject, name);

    if (!streq_ptr(entry->text, text)) {
        replace_string(&entry->earlier_text, entry->text);
        entry->text = xstrdup(text);
        entry->text_changed_wall_usec = ledger->now.wall_usec;
        entry->outlives_boot = ledger->changed = true;
    }
    return usec_between(entry->text_changed_wall_usec, ledger->now.wall_usec) < window_usec
               ? entry->earlier_text
               : NULL;
}

const char *ledger_recall(const struct subject *subject, const char *name) {
    return find_entry(subject, name)->text ?: "";
}

void ledger_clear(struct ledger *ledger, const char *check, const char *gpu) {
    FOR_EACH(entry, ledger->entries, ledger->count) {
        const char *rest = after_prefix(entry->key, check ? check : "");

        if (!rest || (check && *rest != ' ') || !strstr(rest, gpu))
            continue;
        entry->baseline = entry->count;
        entry->best = entry->n_marks = 0;
        replace_string(&entry->earlier_text, NULL);
    }
    ledger->changed = true;
}

static void entry_done(struct ledger_entry *entry) {
    free(entry->key);
    free(entry->text);
    free(entry->earlier_text);
}

void ledger_forget_gone_runners(struct ledger *ledger, const char *check,
                                const struct world *world) {
    for (size_t i = ledger->count; i-- > 0;) {
        const char *rest = after_prefix(ledger->entries[i].key, check);
        char name[RUNNER_NAME_SIZE];

        if (!rest || *rest++ != ' ')
            continue;
        PRINT_STRING(name, "%.*s", (int)strcspn(rest, " "), rest);
        if (world_recall_runner(world, name))
            continue;
        entry_done(&ledger->entries[i]);
        ARRAY_REMOVE(ledger->entries, ledger->count, i);
    }
}

static const struct field entry_fields[] = {
    FIELD(struct ledger_entry, "has_moved", has_moved),
    FIELD(struct ledger_entry, "outlives_boot", outlives_boot),
    FIELD(struct ledger_entry, "baseline", baseline),
    FIELD(struct ledger_entry, "count", count),
    FIELD(struct ledger_entry, "best", best),
    FIELD(struct ledger_entry, "text", text),
    FIELD(struct ledger_entry, "earlier_text", earlier_text),
    FIELD(struct ledger_entry, "changed_usec", text_changed_wall_usec),
    {0},
};

json_t *ledger_save(const struct ledger *ledger) {
    json_t *saved = must(json_object());

    FOR_EACH(entry, ledger->entries, ledger->count)
        if (entry->count || entry->best || entry->text || entry->has_moved)
            json_object_set_new(saved, entry->key, fields_write(entry_fields, entry));
    return saved;
}

void ledger_load(struct ledger *ledger, const json_t *saved, bool same_boot) {
    const json_t *item;
    const char *key;

    json_object_foreach((json_t *)saved, key, item) {
        struct ledger_entry *entry = add_entry(ledger, key);

        fields_read(entry_fields, entry, item);
        entry->count = MAX(entry->count, entry->baseline);
        if (!same_boot && !entry->outlives_boot) {
            entry_done(entry);
            ledger->count--;
        }
    }
}

void ledger_done(struct ledger *ledger) {
    FOR_EACH(entry, ledger->entries, ledger->count)
        entry_done(entry);
    free(ledger->entries);
}
