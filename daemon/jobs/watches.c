#include "daemon/jobs/watches.h"

#include "common/file.h"
#include "node/world/samples.h"

struct exit_watch {
    struct node *node;
    struct process_id process;
    sd_event_source *source;
    bool wanted;
};

static int on_process_exit(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    const struct exit_watch *watch = userdata;

    FOR_EACH(runner, watch->node->world.runners, watch->node->world.n_runners)
        if (process_id_equal((*runner)->listener, watch->process))
            node_discover(watch->node, now_usec());
    node_reshape(watch->node);
    return sd_event_source_set_enabled(source, SD_EVENT_OFF);
}

static void watch_process(struct watches *watches, struct node *node, struct process_id process) {
    if (process.pid == 0)
        return;
    FOR_EACH(watch, watches->items, watches->count)
        if (process_id_equal((*watch)->process, process)) {
            (*watch)->wanted = true;
            return;
        }

    _cleanup_free_ struct exit_watch *watch = xcalloc(1, sizeof(*watch));
    _cleanup_close_ int fd = process_open(process);
    *watch = (struct exit_watch){node, process, .wanted = true};
    if (fd == -ESRCH)
        node_reshape(node);
    /* Without a watch, the next round notices the exit. */
    if (fd < 0 ||
        sd_event_add_io(node->event, &watch->source, fd, EPOLLIN, on_process_exit, watch) < 0)
        return;
    sd_event_source_set_io_fd_own(watch->source, true);
    fd = -1;
    *ARRAY_APPEND(watches->items, watches->count) = TAKE_PTR(watch);
}

static void drop_unwanted(struct watches *watches) {
    for (size_t i = watches->count; i-- > 0;) {
        struct exit_watch *watch = watches->items[i];

        if (watch->wanted) {
            watch->wanted = false;
            continue;
        }
        sd_event_source_disable_unref(watch->source);
        free(watch);
        ARRAY_REMOVE(watches->items, watches->count, i);
    }
}

void watches_update(struct watches *watches, struct node *node) {
    FOR_EACH(runner, node->world.runners, node->world.n_runners) {
        watch_process(watches, node, (*runner)->stand_in);
        watch_process(watches, node, runner_worker(*runner));
    }
    drop_unwanted(watches);
}

void watches_done(struct watches *watches) {
    drop_unwanted(watches);
    free(watches->items);
}
