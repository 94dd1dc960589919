#include "daemon/report/github-labels.h"

#include <inttypes.h>

#include "clients/labels.h"
#include "config/list.h"

static json_t *list_in(json_t *page, const char *key) {
    if (!json_is_array(json_object_get(page, key)))
        json_object_set_new(page, key, json_array());
    return json_object_get(page, key);
}

static void take_labels(json_t *page, const json_t *labels) {
    const json_t *label;
    size_t i;

    json_array_clear(list_in(page, "custom"));
    json_array_clear(list_in(page, "fixed"));
    json_array_foreach(labels, i, label)
        labels_add(
            list_in(page, streq(json_get_string(label, "type"), "read-only") ? "fixed" : "custom"),
            json_get_string(label, "name"));
}

/* -ESRCH if GitHub has no such runner. */
static int read_runner(struct labelling *labelling) {
    const char *name = json_get_string(labelling->page, "name");
    _cleanup_(github_call_done) struct github_call call = {
        .etag = json_get_string(labelling->page, "etag")};
    _cleanup_free_ char *escaped = http_escape(name);
    const json_t *runner, *found = NULL;
    size_t i;
    int r = github_call(labelling->github, &call, "?name=%s", escaped);

    if (r < 0 || call.status == 304)
        return r;
    if (!json_is_array(json_object_get(call.result, "runners")))
        return trouble_set(&labelling->delivery->trouble, -EBADMSG,
                           "GitHub gives no list of runners");
    json_array_foreach(json_object_get(call.result, "runners"), i, runner)
        found = strcasecmp(json_get_string(runner, "name"), name) == 0 ? runner : found;

    json_object_set_new(labelling->page, "etag", json_text(found ? call.result_etag : ""));
    if (!found)
        return trouble_set(&labelling->delivery->trouble, -ESRCH,
                           "%s has no runner \"%s\"; [github] runner_name gives another name",
                           labelling->github->url.scope, name);

    /* A new registration has the labels that it was given. */
    if (json_get_u64(found, "id") != json_get_u64(labelling->page, "id")) {
        json_object_del(labelling->page, "removed");
        json_object_del(labelling->page, "added");
    }
    json_object_set_new(labelling->page, "id", json_u64(json_get_u64(found, "id")));
    take_labels(labelling->page, json_object_get(found, "labels"));
    return 0;
}

static int remove_label(struct labelling *labelling, const char *label) {
    _cleanup_(github_call_done) struct github_call call = {"DELETE"};
    _cleanup_free_ char *escaped = http_escape(label);

    json_object_del(labelling->page, "etag");
    int r = github_call(labelling->github, &call, "/%" PRIu64 "/labels/%s",
                        json_get_u64(labelling->page, "id"), escaped);

    /* 404 means that the label is gone, or that the token has no access. */
    if (r == -ENOENT)
        return read_runner(labelling)
                   ?: labels_have(list_in(labelling->page, "custom"), label) ? -EACCES
                                                                             : 0;
    if (r >= 0)
        delivery_note(labelling->delivery, "took the label %s off runner %s", label,
                      labelling->name);
    return r;
}

static int add_labels(struct labelling *labelling, const json_t *labels) {
    _cleanup_json_ json_t *body = json_pack("{sO}", "labels", labels);
    _cleanup_(github_call_done) struct github_call call = {"POST", body};

    if (json_array_size(labels) == 0)
        return 0;
    json_object_del(labelling->page, "etag");
    int r = github_call(labelling->github, &call, "/%" PRIu64 "/labels",
                        json_get_u64(labelling->page, "id"));
    FOR_EACH_LABEL(label, r < 0 ? NULL : labels)
        delivery_note(labelling->delivery, "gave runner %s the label %s", labelling->name, label);
    return r;
}

/* Notes them in the receipt. Returns whether that must be saved first. */
static bool intend(json_t *page, const char *key, const json_t *labels) {
    size_t count = json_array_size(list_in(page, key));

    FOR_EACH_LABEL(label, labels)
        labels_add(list_in(page, key), label);
    return json_array_size(list_in(page, key)) > count;
}

static bool collect_label(const char *label, void *labels) {
    labels_add(labels, label);
    return false;
}

/* A label may hold spaces. Where the runner has none such, they are meant to separate labels. */
static json_t *named_labels(const struct labelling *labelling) {
    _cleanup_json_ json_t *items = labels_parse(json_get_string(labelling->order, "labels"));
    json_t *labels = must(json_array());

    FOR_EACH_LABEL(item, items) {
        if (labels_have(list_in(labelling->page, "custom"), item) ||
            labels_have(list_in(labelling->page, "removed"), item))
            labels_add(labels, item);
        else
            list_any(item, collect_label, labels);
    }
    return labels;
}

static int take_off(struct labelling *labelling) {
    _cleanup_json_ json_t *wanted = named_labels(labelling), *doomed = json_array();
    int r = 0;

    FOR_EACH_LABEL(label, list_in(labelling->page, "custom"))
        if (labels_have(wanted, label) || labels_have(wanted, "*") ||
            label_fits_template(json_get_string(labelling->order, "templates"), label))
            labels_add(doomed, label);
    if (intend(labelling->page, "removed", doomed))
        return -EINPROGRESS;
    FOR_EACH_LABEL(label, doomed)
        r = r ?: remove_label(labelling, label);
    FOR_EACH_LABEL(label, r < 0 ? NULL : wanted)
        if (labels_have(list_in(labelling->page, "fixed"), label))
            delivery_note(labelling->delivery,
                          "%s is a default label of runner %s, and cannot be taken off", label,
                          labelling->name);
    return r;
}

/* Whether the runner should no longer have it. */
static bool is_outdated(const struct labelling *labelling, const char *label) {
    const json_t *hardware = json_object_get(labelling->order, "hardware");

    _cleanup_json_ json_t *named = named_labels(labelling);

    /* Workflows may have come to ask for a hardware label, so it stays when we leave. */
    if (!hardware || labels_have(hardware, label) || labels_have(named, label))
        return false;
    if (label_fits_template(json_get_string(labelling->order, "templates"), label))
        return json_array_size(hardware) > 0;
    return labels_have(list_in(labelling->page, "added"), label);
}

static int put_back(struct labelling *labelling) {
    _cleanup_json_ json_t *missing = json_array(), *new = json_array(), *outdated = json_array();
    const json_t *custom = list_in(labelling->page, "custom");

    FOR_EACH_LABEL(label, list_in(labelling->page, "removed"))
        if (!labels_have(custom, label) && !is_outdated(labelling, label))
            labels_add(missing, label);
    FOR_EACH_LABEL(label, json_object_get(labelling->order, "hardware"))
        if (!labels_have(custom, label) && !labels_have(list_in(labelling->page, "fixed"), label) &&
            !labels_have(missing, label))
            labels_add(new, label);
    FOR_EACH_LABEL(label, custom)
        if (is_outdated(labelling, label))
            labels_add(outdated, label);
    if (intend(labelling->page, "added", new))
        return -EINPROGRESS;

    int r = 0;
    FOR_EACH_LABEL(label, outdated) {
        r = r ?: remove_label(labelling, label);
        if (r >= 0)
            labels_remove(list_in(labelling->page, "added"), label);
    }
    json_array_extend(missing, new);
    r = r ?: add_labels(labelling, missing);
    if (r >= 0)
        json_object_del(labelling->page, "removed");
    return r;
}

bool labelling_has_changes(json_t *page) {
    return json_array_size(list_in(page, "removed")) > 0;
}

/* A healthy runner whose labels are untouched costs no call but the first, which tries the token.
 */
bool labelling_is_settled(const struct labelling *labelling, uint64_t interval_usec) {
    bool is_watched = streq(json_get_string(labelling->order, "wish"), "out") ||
                      *json_get_string(labelling->order, "templates");

    return json_equal(json_object_get(labelling->page, "done"), labelling->order) &&
           (!is_watched || usec_between(json_get_u64(labelling->page, "done_usec"),
                                        clock_usec(CLOCK_REALTIME)) < interval_usec);
}

int labelling_carry_out(struct labelling *labelling) {
    const char *wish = json_get_string(labelling->order, "wish");
    int r = read_runner(labelling);

    if (r == -ESRCH && streq(wish, "undo"))
        return 0;
    json_object_del(labelling->page, "done");
    r = r ?: streq(wish, "out") ? take_off(labelling) : put_back(labelling);
    if (r < 0)
        return r;
    json_object_set(labelling->page, "done", (json_t *)labelling->order);
    json_object_set_new(labelling->page, "done_usec", json_u64(clock_usec(CLOCK_REALTIME)));
    return 0;
}
