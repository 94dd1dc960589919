#include "daemon/cleanup/remedies/remedy.h"

#include <stdio.h>

struct target *targets_add(struct targets *targets, struct claim claim, const char *id,
                           const char *what_format, ...) {
    va_list arguments;

    if (targets->count == TARGETS_MAX)
        return NULL;

    struct target *target = ARRAY_APPEND(targets->items, targets->count);
    COPY_STRING(target->id, id);
    target->proof = claim.proof;
    if (claim.job)
        target->job = *claim.job;
    va_start(arguments, what_format);
    vsnprintf(target->what, sizeof(target->what), what_format, arguments);
    va_end(arguments);
    return target;
}

void outcome_set(struct outcome *outcome, enum outcome_kind kind, const char *format, ...) {
    va_list arguments;

    outcome->kind = kind;
    va_start(arguments, format);
    vsnprintf(outcome->text, sizeof(outcome->text), format, arguments);
    va_end(arguments);
}

struct note *work_add_note(struct work *work) {
    return work->n_notes < NOTES_MAX ? &work->notes[work->n_notes++] : NULL;
}
