#include "daemon/jobs/watches.h"

#include "common/file.h"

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

static void watch_process(struct daemon *daemon, struct process_id process) {
    if (process.pid == 0)
        return;
    FOR_EACH(watch, daemon->watches, daemon->n_watches)
        if (process_id_equal((*watch)->process, process)) {
            (*watch)->wanted = true;
            return;
        }

    _cleanup_free_ struct exit_watch *watch = xcalloc(1, sizeof(*watch));
    _cleanup_close_ int fd = process_open(process);
    *watch = (struct exit_watch){daemon->node, process, .wanted = true};
    if (fd == -ESRCH)
        node_reshape(daemon->node);
    /* Without a watch, the next round notices the exit. */
    if (fd < 0 ||
        sd_event_add_io(daemon->event, &watch->source, fd, EPOLLIN, on_process_exit, watch) < 0)
        return;
    sd_event_source_set_io_fd_own(watch->source, true);
    fd = -1;
    *ARRAY_APPEND(daemon->watches, daemon->n_watches) = TAKE_PTR(watch);
}

static void drop_unwanted(struct daemon *daemon) {
    for (size_t i = daemon->n_watches; i-- > 0;) {
        struct exit_watch *watch = daemon->watches[i];

        if (watch->wanted) {
            watch->wanted = false;
            continue;
        }
        sd_event_source_disable_unref(watch->source);
        free(watch);
        ARRAY_REMOVE(daemon->watches, daemon->n_watches, i);
    }
}

void watches_update(struct daemon *daemon) {
    FOR_EACH(runner, daemon->node->world.runners, daemon->node->world.n_runners) {
        watch_process(daemon, (*runner)->stand_in);
        watch_process(daemon, (*runner)->worker);
    }
    drop_unwanted(daemon);
}

void watches_done(struct daemon *daemon) {
    drop_unwanted(daemon);
    free(daemon->watches);
}
