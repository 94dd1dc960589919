#include "daemon/service/container.h"

#include <signal.h>

#include "common/file.h"
#include "common/product.h"
#include "probes/docker/runner-container.h"

/* A wrapper may unregister its runner before it exits, and the next may register it. */
#define RETURN_LIMIT_USEC (20 * USEC_PER_SEC)
#define POLL_USEC (200 * USEC_PER_MSEC)
#define PAUSE_LIMIT_USEC (2 * USEC_PER_SEC)
#define CHAIN_MAX 32

struct chain {
    struct process_id members[CHAIN_MAX]; /* the wrapper first */
    size_t count;
};

static struct chain find_chain(const struct receipt *receipt) {
    char id[CONTAINER_ID_SIZE];
    struct chain chain = {0};
    struct process process;

    for (pid_t pid = process_is_alive(receipt->wrapper) ? (pid_t)receipt->wrapper.pid : 0;
         chain.count < CHAIN_MAX && pid > 0 && process_read(pid, &process) >= 0 &&
         process_read_container(pid, id) && streq(id, receipt->container_id);
         pid = process.parent)
        chain.members[chain.count++] = process.id;
    return chain;
}

static void send_signal(struct process_id process, int signal_number) {
    _cleanup_close_ int fd = process_open(process);

    if (fd >= 0)
        pidfd_signal(fd, signal_number);
}

/* The processes are paused from the top down, since a shell with job control would take its child's
 * pause for that child's end. */
void container_pause_wrapper(const struct receipt *receipt) {
    uint64_t limit_usec = now_usec() + PAUSE_LIMIT_USEC;
    struct chain chain = find_chain(receipt);
    struct process process;

    for (size_t i = chain.count; i-- > 0;) {
        send_signal(chain.members[i], SIGSTOP);
        while (process_read((pid_t)chain.members[i].pid, &process) >= 0 && process.state != 'T' &&
               now_usec() < limit_usec)
            sleep_usec(USEC_PER_MSEC);
    }
}

static void release_wrapper(const struct receipt *receipt) {
    struct chain chain = find_chain(receipt);

    FOR_EACH(member, chain.members, chain.count)
        send_signal(*member, SIGCONT);
}

void container_tidy(struct receipt *receipt) {
    if (receipt->wrapper.pid == 0)
        return;
    /* Someone else has stopped or restarted the container, and that is not ours to undo. */
    if (!receipt->is_released && !process_is_alive(receipt->wrapper))
        receipt->withdrawn = false;
    if (receipt->withdrawn)
        return;
    release_wrapper(receipt);
    receipt->wrapper = (struct process_id){0};
}

/* Whether the container has a listener again, or our hook waiting at its gate. */
static bool is_coming_back(const char *container_id) {
    _cleanup_closedir_ DIR *proc = directory_open("/proc");
    char id[CONTAINER_ID_SIZE];

    for (struct process process; proc && process_next(proc, &process);)
        if ((streq(process.name, LISTENER_NAME) || streq(process.name, HOOK_PROCESS_NAME)) &&
            process_read_container((pid_t)process.id.pid, id) && streq(id, container_id))
            return true;
    return false;
}

int container_restore(const struct settings *settings, struct receipt *receipt) {
    uint64_t limit_usec = now_usec() + RETURN_LIMIT_USEC;
    struct chain chain = find_chain(receipt);
    struct process_id init =
        chain.count > 0 ? chain.members[chain.count - 1] : (struct process_id){0};
    int r = 0;

    release_wrapper(receipt);
    for (; r >= 0 && !is_coming_back(receipt->container_id); sleep_usec(POLL_USEC)) {
        bool is_late = now_usec() >= limit_usec;

        /* A container may outlive its runner, and then only its command can start the next. */
        if (r == 0 && (!process_is_alive(init) || (is_late && !process_is_alive(receipt->wrapper))))
            r = runner_container_start(settings, receipt->container_id, process_is_alive(init));
        if (is_late)
            break;
    }
    /* The container is started only once, or we could undo an operator's stop. If it has been
     * removed, whoever made it must make the next. */
    if (r == -ENOLINK || r >= 0)
        receipt->withdrawn = false;
    return receipt->withdrawn ? r : 0;
}
