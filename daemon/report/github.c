/* Takes labels off a runner that is out, puts exactly those back, and keeps its hardware labels
 * true.
 *
 * Each change is noted in the receipt and saved before it is made, so that a crash loses no label.
 * Which runner on GitHub is meant comes from root's config alone. The runner's own .runner file is
 * never asked, since a job can write it. */
#include "clients/github.h"

#include <inttypes.h>

#include "clients/labels.h"
#include "common/unicode.h"
#include "config/list.h"
#include "daemon/report/context.h"
#include "node/view/job-variables.h"

#define SETTING_SIZE(member) sizeof(MEMBER_OF(struct settings, github.member))

/* Where a runner is registered, and its name there. */
struct registration {
    char url[SETTING_SIZE(url)];
    char name[SETTING_SIZE(runner_name)];
};

/* What should be true of one runner's labels. */
struct goal {
    char runner[RUNNER_NAME_SIZE];
    enum wish {
        WISH_NONE,
        WISH_IN,
        WISH_OUT,
        WISH_AS_IS, /* the verdict is in doubt, so nothing changes */
        WISH_UNDO,  /* we no longer manage the runner, so it gets back what we took */
    } wish;
    struct registration registration;
    char labels[SETTING_SIZE(labels)];             /* the setting: which to take off */
    char templates[SETTING_SIZE(hardware_labels)]; /* the setting for hardware labels */
    json_t *hardware;                              /* what the templates give for its GPUs now */
};

struct order {
    struct goal *goals;
    size_t n_goals;
};

/* The part of the receipt that is about one runner. */
struct page {
    char runner[RUNNER_NAME_SIZE];
    struct registration registration;
    char api[sizeof(MEMBER_OF(struct github_url, api))];

    /* What GitHub said when we last read the runner. Fixed labels cannot be taken off. */
    uint64_t id;
    char etag[ETAG_SIZE];
    json_t *custom, *fixed;

    json_t *removed, *added; /* the labels that we have changed, or are about to */
    struct goal reached;     /* the goal that was last reached, and when */
    uint64_t reached_wall_usec;
};

struct receipt {
    struct page *pages;
    size_t n_pages;
};

static json_t *write_labels(const struct field *field, const void *member) {
    return json_copy(*(json_t *const *)member) ?: json_array();
}

static void release_labels(const struct field *field, void *member) {
    json_decref(TAKE_PTR(*(json_t **)member));
}

static void read_labels(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    release_labels(field, member);
    *(json_t **)member = must(json_array());
    FOR_EACH_LABEL(label, value)
        labels_add(*(json_t **)member, label);
}

/* A set of labels. NULL stands for an empty one. */
static const struct field_type labels_type = {
    .write = write_labels, .read = read_labels, .release = release_labels};

static const char *const wish_names[] = {
    [WISH_IN] = "in",
    [WISH_OUT] = "out",
    [WISH_AS_IS] = "as is",
    [WISH_UNDO] = "undo",
};

/* The runner's own name is left out, because a goal is always kept under that name. */
static const struct field goal_fields[] = {
    FIELD_ENUM(struct goal, "wish", wish, wish_names),
    FIELD(struct goal, "url", registration.url),
    FIELD(struct goal, "name", registration.name),
    FIELD(struct goal, "labels", labels),
    FIELD(struct goal, "templates", templates),
    FIELD_AS(&labels_type, struct goal, "hardware", hardware),
    {0},
};

static const struct field page_fields[] = {
    FIELD(struct page, "url", registration.url),
    FIELD(struct page, "name", registration.name),
    FIELD(struct page, "api", api),
    FIELD(struct page, "id", id),
    FIELD(struct page, "etag", etag),
    FIELD_AS(&labels_type, struct page, "custom", custom),
    FIELD_AS(&labels_type, struct page, "fixed", fixed),
    FIELD_AS(&labels_type, struct page, "removed", removed),
    FIELD_AS(&labels_type, struct page, "added", added),
    FIELD_STRUCT(struct page, "done", reached, goal_fields),
    FIELD(struct page, "done_usec", reached_wall_usec),
    {0},
};

static const struct field order_fields[] = {
    FIELD_MAP(struct order, "goals", goals, n_goals, goal_fields, runner),
    {0},
};

static const struct field receipt_fields[] = {
    FIELD_MAP(struct receipt, "github", pages, n_pages, page_fields, runner,
              .flags = FIELD_OMIT_EMPTY),
    {0},
};

static bool is_managed(const struct runner *runner) {
    return (runner_is_tended(runner) || runner->placement.side == SIDE_OUT) && runner->section &&
           !runner->settings.runner.ephemeral && *runner->settings.github.url &&
           (*runner->settings.github.labels || *runner->settings.github.hardware_labels);
}

static void plan_runner(struct node *node, struct runner *runner, struct goal *goal) {
    const struct settings *settings = &runner->settings;
    enum side side = runner->placement.side;

    if (side == SIDE_AS_IS) {
        goal->wish = WISH_AS_IS;
        return;
    }
    goal->wish = side == SIDE_OUT ? WISH_OUT : WISH_IN;
    COPY_STRING(goal->registration.url, settings->github.url);
    COPY_STRING(goal->registration.name,
                *settings->github.runner_name ? settings->github.runner_name : runner->name);
    /* Saving cleans these strings, and the saved ones must still match. */
    unicode_clean(goal->registration.url);
    unicode_clean(goal->registration.name);
    COPY_STRING(goal->labels, settings->github.labels);
    COPY_STRING(goal->templates, settings->github.hardware_labels);
    if (side == SIDE_IN && *goal->templates) {
        _cleanup_json_ json_t *variables = job_hardware_variables(node, runner);

        goal->hardware = labels_expand(goal->templates, variables);
    }
}

static struct goal *expect_goal(struct order *order, const char *runner) {
    FOR_EACH(goal, order->goals, order->n_goals)
        if (streq(goal->runner, runner))
            return goal;

    struct goal *goal = ARRAY_APPEND(order->goals, order->n_goals);
    COPY_STRING(goal->runner, runner);
    return goal;
}

static enum plan plan(struct reports *reports, const void *untyped_receipt, void *untyped_order) {
    const struct receipt *receipt = untyped_receipt;
    struct order *order = untyped_order;

    FOR_EACH(page, receipt->pages, receipt->n_pages)
        expect_goal(order, page->runner)->wish = WISH_UNDO;
    FOR_EACH(runner, reports->world->runners, reports->world->n_runners)
        if (is_managed(*runner))
            plan_runner(reports->node, *runner, expect_goal(order, (*runner)->name));
    return order->n_goals > 0 ? PLAN_WORK : PLAN_OFF;
}

/* What the child needs while it works on one runner. */
struct labelling {
    struct delivery *delivery;
    struct github *github;
    const struct goal *goal;
    struct page *page;
};

static void take_labels(struct page *page, const json_t *labels) {
    json_t *label;
    size_t i;

    json_decref(page->custom);
    json_decref(page->fixed);
    page->custom = must(json_array());
    page->fixed = must(json_array());
    json_array_foreach(labels, i, label) {
        const char *name, *type = "";

        if (json_unpack(label, "{ss s?s}", "name", &name, "type", &type) == 0)
            labels_add(streq(type, "read-only") ? page->fixed : page->custom, name);
    }
}

/* Brings the page up to date with GitHub. Returns -ESRCH if GitHub has no such runner. */
static int read_runner(struct labelling *labelling) {
    struct page *page = labelling->page;
    const char *name = page->registration.name;
    _cleanup_(github_call_done) struct github_call call = {.etag = page->etag};
    _cleanup_free_ char *escaped = http_escape(name);
    const json_t *runner, *found = NULL;
    size_t i;
    int r = github_call(labelling->github, &call, "?name=%s", escaped);

    if (r < 0 || call.status == 304)
        return r;

    const json_t *runners = json_object_get(call.result, "runners");
    if (!json_is_array(runners))
        return trouble_set(&labelling->delivery->trouble, -EBADMSG,
                           "GitHub gives no list of runners");
    json_array_foreach(runners, i, runner)
        if (strcasecmp(json_get_string(runner, "name"), name) == 0)
            found = runner;

    COPY_STRING(page->etag, found ? call.result_etag : "");
    if (!found)
        return trouble_set(&labelling->delivery->trouble, -ESRCH,
                           "%s has no runner \"%s\"; [github] runner_name gives another name",
                           labelling->github->url.scope, name);

    /* A runner that was registered anew has fresh labels, so our changes are no longer on it. */
    uint64_t id = json_get_u64(found, "id");
    if (id != page->id) {
        json_array_clear(page->removed);
        json_array_clear(page->added);
    }
    page->id = id;
    take_labels(page, json_object_get(found, "labels"));
    return 0;
}

static int remove_label(struct labelling *labelling, const char *label) {
    _cleanup_(github_call_done) struct github_call call = {.method = "DELETE"};
    _cleanup_free_ char *escaped = http_escape(label);
    struct page *page = labelling->page;

    *page->etag = '\0';

    int r = github_call(labelling->github, &call, "/%" PRIu64 "/labels/%s", page->id, escaped);
    if (r >= 0)
        delivery_note(labelling->delivery, "took the label %s off runner %s", label, page->runner);
    if (r != -ENOENT)
        return r;

    /* GitHub answers 404 both if the label is gone already and if the token has no access. */
    r = read_runner(labelling);
    if (r < 0)
        return r;
    return labels_have(page->custom, label) ? -EACCES : 0;
}

static int add_labels(struct labelling *labelling, const json_t *labels) {
    _cleanup_json_ json_t *body = json_pack("{sO}", "labels", labels);
    _cleanup_(github_call_done) struct github_call call = {.method = "POST", .body = body};
    struct page *page = labelling->page;

    if (json_array_size(labels) == 0)
        return 0;
    *page->etag = '\0';

    int r = github_call(labelling->github, &call, "/%" PRIu64 "/labels", page->id);
    if (r < 0)
        return r;
    FOR_EACH_LABEL(label, labels)
        delivery_note(labelling->delivery, "gave runner %s the label %s", page->runner, label);
    return 0;
}

/* Adds labels that we are about to change to a set in the receipt. Returns true if any is new
 * there, and then the receipt must be saved before we go on. */
static bool intend(json_t **noted, const json_t *labels) {
    size_t count = json_array_size(*noted);

    if (!*noted)
        *noted = must(json_array());
    FOR_EACH_LABEL(label, labels)
        labels_add(*noted, label);
    return json_array_size(*noted) > count;
}

static bool collect_label(const char *label, void *labels) {
    labels_add(labels, label);
    return false;
}

/* The labels that the setting names. Commas separate them. Spaces do too, unless the runner has a
 * label with those spaces in it. */
static json_t *named_labels(const struct goal *goal, const struct page *page) {
    _cleanup_json_ json_t *items = labels_parse(goal->labels);
    json_t *labels = must(json_array());

    FOR_EACH_LABEL(item, items) {
        if (labels_have(page->custom, item) || labels_have(page->removed, item))
            labels_add(labels, item);
        else
            list_any(item, collect_label, labels);
    }
    return labels;
}

static int take_off(struct labelling *labelling) {
    struct page *page = labelling->page;
    _cleanup_json_ json_t *named = named_labels(labelling->goal, page), *doomed = json_array();

    FOR_EACH_LABEL(label, page->custom)
        if (labels_have(named, label) || labels_have(named, "*") ||
            label_fits_template(labelling->goal->templates, label))
            labels_add(doomed, label);
    if (intend(&page->removed, doomed))
        return -EINPROGRESS;
    FOR_EACH_LABEL(label, doomed) {
        int r = remove_label(labelling, label);

        if (r < 0)
            return r;
    }
    FOR_EACH_LABEL(label, named)
        if (labels_have(page->fixed, label))
            delivery_note(labelling->delivery,
                          "%s is a default label of runner %s, and cannot be taken off", label,
                          page->runner);
    return 0;
}

/* True for a hardware label that no longer describes the runner's GPUs. */
static bool is_outdated(const struct goal *goal, const struct page *page, const char *label) {
    _cleanup_json_ json_t *named = named_labels(goal, page);

    /* Workflows may have come to ask for a hardware label, so it stays when we leave. */
    if (goal->wish == WISH_UNDO || labels_have(goal->hardware, label) || labels_have(named, label))
        return false;
    if (label_fits_template(goal->templates, label))
        return json_array_size(goal->hardware) > 0;
    return labels_have(page->added, label);
}

static int put_back(struct labelling *labelling) {
    _cleanup_json_ json_t *missing = json_array(), *new = json_array(), *outdated = json_array();
    const struct goal *goal = labelling->goal;
    struct page *page = labelling->page;
    int r;

    FOR_EACH_LABEL(label, page->removed)
        if (!labels_have(page->custom, label) && !is_outdated(goal, page, label))
            labels_add(missing, label);
    FOR_EACH_LABEL(label, goal->hardware)
        if (!labels_have(page->custom, label) && !labels_have(page->fixed, label) &&
            !labels_have(missing, label))
            labels_add(new, label);
    FOR_EACH_LABEL(label, page->custom)
        if (is_outdated(goal, page, label))
            labels_add(outdated, label);
    if (intend(&page->added, new))
        return -EINPROGRESS;

    FOR_EACH_LABEL(label, outdated) {
        r = remove_label(labelling, label);
        if (r < 0)
            return r;
        labels_remove(page->added, label);
    }
    json_array_extend(missing, new);
    r = add_labels(labelling, missing);
    if (r >= 0)
        json_array_clear(page->removed);
    return r;
}

/* True if GitHub need not be asked now. Someone else may change the labels, so we look again after
 * each interval while the runner is out or has hardware labels. Any other runner costs only the
 * first call, which tries the token. */
static bool is_settled(const struct goal *goal, const struct page *page, uint64_t interval_usec) {
    _cleanup_json_ json_t *wanted = fields_write(goal_fields, goal),
                          *reached = fields_write(goal_fields, &page->reached);
    bool is_watched = goal->wish == WISH_OUT || *goal->templates;

    return json_equal(wanted, reached) &&
           (!is_watched ||
            usec_between(page->reached_wall_usec, clock_usec(CLOCK_REALTIME)) < interval_usec);
}

static int reach_goal(struct labelling *labelling) {
    const struct goal *goal = labelling->goal;
    struct page *page = labelling->page;
    int r = read_runner(labelling);

    if (r == -ESRCH && goal->wish == WISH_UNDO)
        return 0;
    page->reached.wish = WISH_NONE;
    if (r < 0)
        return r;
    r = goal->wish == WISH_OUT ? take_off(labelling) : put_back(labelling);
    if (r < 0)
        return r;
    json_decref(page->reached.hardware);
    page->reached = *goal;
    json_incref(page->reached.hardware);
    page->reached_wall_usec = clock_usec(CLOCK_REALTIME);
    return 0;
}

/* Finds settings for the registration in a page, though the runner's section may be gone or name
 * another URL by now. Returns -EXDEV if today's credentials are meant for another API, which must
 * never see them. */
static int find_settings(const struct world *world, const struct page *page, struct settings *ret) {
    const struct runner *runner = world_find_runner(world, page->runner);
    struct github now;

    *ret = runner ? runner->settings : *world->settings;
    if (github_init(&now, ret, &(struct trouble){0}) < 0 || !streq(now.url.api, page->api))
        return -EXDEV;
    COPY_STRING(ret->github.url, page->registration.url);
    return 0;
}

/* A connection is kept from one runner to the next, since runners mostly share their credentials
 * and an App's token costs two calls. */
struct connection {
    struct settings settings;
    struct github github;
    bool is_refused; /* so that a revoked token is not tried for each runner */
};

static int connect_as(struct connection *connection, const struct settings *settings,
                      struct trouble *trouble) {
    const struct settings *old = &connection->settings;
    bool is_same = streq(old->github.url, settings->github.url) &&
                   streq(old->github.api_url, settings->github.api_url) &&
                   streq(old->github.token_file, settings->github.token_file) &&
                   streq(old->github.app_id, settings->github.app_id);

    connection->settings = *settings;
    if (is_same)
        return connection->is_refused ? -EKEYREJECTED : 0;
    connection->is_refused = false;
    github_done(&connection->github);
    return github_init(&connection->github, &connection->settings, trouble);
}

/* Gives a runner back the labels that we took, and drops its page from the receipt. */
static int undo(struct delivery *delivery, struct connection *connection, struct receipt *receipt,
                struct page *page) {
    struct settings settings;

    if (json_array_size(page->removed) > 0) {
        if (find_settings(delivery->reports->world, page, &settings) < 0) {
            _cleanup_free_ char *labels = json_dumps(page->removed, 0);

            return trouble_set(&delivery->trouble, -EXDEV,
                               "runner %s still lacks %.150s; put the [github] settings for %s "
                               "back until it has them",
                               page->runner, labels, page->registration.url);
        }

        struct labelling labelling = {.delivery = delivery,
                                      .github = &connection->github,
                                      .goal = &(struct goal){.wish = WISH_UNDO},
                                      .page = page};
        int r = connect_as(connection, &settings, &delivery->trouble) ?: reach_goal(&labelling);
        if (r < 0)
            return r;
    }
    fields_release(page_fields, page);
    ARRAY_REMOVE(receipt->pages, receipt->n_pages, page - receipt->pages);
    return 0;
}

static struct page *find_page(const struct receipt *receipt, const char *runner) {
    FOR_EACH(page, receipt->pages, receipt->n_pages)
        if (streq(page->runner, runner))
            return page;
    return NULL;
}

static int deal_with(struct delivery *delivery, struct connection *connection,
                     struct receipt *receipt, const struct goal *goal) {
    const struct runner *runner = world_find_runner(delivery->reports->world, goal->runner);
    struct page *page = find_page(receipt, goal->runner);
    int r;

    if (goal->wish == WISH_AS_IS)
        return 0;
    if (goal->wish == WISH_UNDO)
        return page ? undo(delivery, connection, receipt, page) : 0;
    /* If the settings name another registration now, the old one gets its labels back first. */
    if (page && (!streq(page->registration.url, goal->registration.url) ||
                 !streq(page->registration.name, goal->registration.name))) {
        r = undo(delivery, connection, receipt, TAKE_PTR(page));
        if (r < 0)
            return r;
    }

    r = connect_as(connection, &runner->settings, &delivery->trouble);
    if (r < 0)
        return r;
    if (!page) {
        page = ARRAY_APPEND(receipt->pages, receipt->n_pages);
        COPY_STRING(page->runner, goal->runner);
        page->registration = goal->registration;
    }
    COPY_STRING(page->api, connection->github.url.api);
    if (is_settled(goal, page, runner->settings.github.interval_usec))
        return 0;
    return reach_goal(&(struct labelling){
        .delivery = delivery, .github = &connection->github, .goal = goal, .page = page});
}

/* A runner that fails does not hold up the others, unless GitHub limits our rate or is silent. The
 * first failure is the one that is reported. */
static int apply(struct delivery *delivery, const void *untyped_order, void *receipt) {
    const struct order *order = untyped_order;
    _cleanup_free_ struct connection *connection = xcalloc(1, sizeof(*connection));
    struct trouble first = {0};
    bool is_unsaved = false;
    int result = 0;

    FOR_EACH(goal, order->goals, order->n_goals) {
        int r = deal_with(delivery, connection, receipt, goal);

        is_unsaved |= r == -EINPROGRESS;
        connection->is_refused |= r == -EKEYREJECTED;
        if (r < 0 && r != -EINPROGRESS && (result == 0 || r == -EDQUOT)) {
            result = r;
            first = delivery->trouble;
        }
        if (r == -EDQUOT || r == -ETIMEDOUT)
            break;
    }
    github_done(&connection->github);
    delivery->trouble = first;
    return is_unsaved && result != -EDQUOT && result != -ETIMEDOUT ? -EINPROGRESS : result;
}

/* Each runner's interval runs from its own last reading, so we look more often than that. */
static uint64_t refresh_usec(const struct settings *settings) {
    return settings->github.interval_usec / 4;
}

const struct orchestrator orchestrator_github = {
    .name = "github",
    .timeout_usec = 30 * USEC_PER_MINUTE,
    .last_retry_usec = 15 * USEC_PER_MINUTE,
    .order_fields = order_fields,
    .order_size = sizeof(struct order),
    .receipt_fields = receipt_fields,
    .receipt_size = sizeof(struct receipt),
    .plan = plan,
    .refresh_usec = refresh_usec,
    .apply = apply,
};
