#include "common/inquiry.h"

#include "common/alloc.h"

/* The shared memory has the notes first, and then the text with its terminator. */
static char *text_in(const struct inquiry_spec *spec, void *shared) {
    return (char *)shared + spec->notes_size;
}

static int run_child(void *shared, void *userdata) {
    const struct inquiry_spec *spec = &((const struct inquiry *)userdata)->spec;
    _cleanup_json_ json_t *value = NULL;
    int r = spec->run(spec->question, shared, &value);

    if (r < 0 || !value)
        return r;
    size_t size = json_dumpb(value, text_in(spec, shared), spec->text_max_bytes, JSON_COMPACT);
    return size <= spec->text_max_bytes ? 0 : -EFBIG;
}

static struct answer *detach_answer(struct inquiry *inquiry) {
    if (inquiry->answer)
        inquiry->answer->awaited = NULL;
    return TAKE_PTR(inquiry->answer);
}

static void on_child_done(void *shared, int result, void *userdata) {
    struct inquiry *inquiry = userdata;
    const struct inquiry_spec *spec = &inquiry->spec;
    _cleanup_(answer_done) struct answer unwanted = {0};
    struct answer *answer = detach_answer(inquiry) ?: &unwanted;

    answer->result = result;
    if (result == 0 && *text_in(spec, shared))
        answer->text = xasprintf("%s\n", text_in(spec, shared));
    spec->on_done(answer, shared, spec->userdata);
}

void inquiry_start(struct inquiry *inquiry, sd_event *event, const struct inquiry_spec *spec,
                   struct answer *answer) {
    inquiry->spec = *spec;
    inquiry->answer = answer;
    if (answer)
        *answer = (struct answer){.awaited = inquiry};
    task_start(event,
               &(struct task_spec){.shared_size = spec->notes_size + spec->text_max_bytes + 1,
                                   .timeout_usec = spec->timeout_usec,
                                   .run = run_child,
                                   .on_done = on_child_done,
                                   .userdata = inquiry},
               &inquiry->task);
}

bool inquiry_is_busy(const struct inquiry *inquiry) {
    return inquiry->task != NULL;
}

bool inquiry_is_stuck(const struct inquiry *inquiry) {
    return inquiry->task && task_is_late(inquiry->task);
}

void inquiry_done(struct inquiry *inquiry) {
    struct answer *answer = detach_answer(inquiry);

    if (answer)
        answer->result = -ECANCELED;
    task_abandon(inquiry->task);
}

void answer_set(struct answer *answer, json_t *value) {
    _cleanup_free_ char *text = must(json_dumps(value, JSON_COMPACT));

    json_decref(value);
    replace_string(&answer->text, xasprintf("%s\n", text));
    answer->result = 0;
}

void answer_done(struct answer *answer) {
    if (answer->awaited)
        detach_answer(answer->awaited);
    free(TAKE_PTR(answer->text));
}
