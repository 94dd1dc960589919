#include "node/sampling/board.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/task.h"
#include "probes/recording.h"
#include "probes/sysfs.h"

/* A probe that takes this long has waited for a GPU's firmware. */
#define FIRMWARE_WAIT_USEC USEC_PER_MSEC
/* An exit takes as long as a hook's probes, so a spare keeps off the CPU until that has returned.
 */
#define LINGER_USEC (3 * USEC_PER_MSEC)
#define THREADS_MAX 16

void board_post(struct board *board, size_t count) {
    board->count = count;
    atomic_store(&board->has_orders, 1);
    syscall(SYS_futex, &board->has_orders, FUTEX_WAKE, 1, NULL, NULL, 0);
}

/* Returns whether it had to. */
static bool await_orders(struct board *board) {
    char name[16] = "";

    if (atomic_load(&board->has_orders))
        return false;
    prctl(PR_GET_NAME, name);
    prctl(PR_SET_NAME, "(rh-spare)");
    while (!atomic_load(&board->has_orders))
        syscall(SYS_futex, &board->has_orders, FUTEX_WAIT, 0, NULL, NULL, 0);
    prctl(PR_SET_NAME, name);
    return true;
}

static int prepare(void *userdata) {
    const struct sampler *sampler = userdata;

    return sysfs_set_root(sampler->sysroot)
               ?: sampler->recording_path ? recording_open(sampler->recording_path)
                                          : 0;
}

/* Returns false if there was none left. */
static bool run_next(struct board *board) {
    size_t i = atomic_fetch_add(&board->next, 1);

    if (i >= board->count)
        return false;
    struct entry *entry = &board->entries[i];
    struct subject subject = entry->slot->subject;

    subject.is_thorough = entry->is_thorough;
    sysfs_set_notepad(entry->reading);
    file_take_shortage();
    int r = probe_get(entry->slot->probe)->observe(&subject, (char *)board + entry->offset);
    entry->result = file_take_shortage() ?: r;
    atomic_store(&entry->done, true);
    return true;
}

static void *run_rest(void *board) {
    while (run_next(board))
        continue;
    return NULL;
}

/* Each GPU has firmware of its own, so they can all answer at once. */
static void run_side_by_side(struct board *board) {
    size_t n_wanted =
               MIN(board->entries[board->count - 1].slot->subject.world->n_gpus, THREADS_MAX),
           count = 0;
    pthread_t threads[THREADS_MAX];

    while (count + 1 < n_wanted && atomic_load(&board->next) < board->count &&
           pthread_create(&threads[count], NULL, run_rest, board) == 0)
        count++;
    run_rest(board);
    FOR_EACH(thread, threads, count)
        pthread_join(*thread, NULL);
}

int board_serve(struct board *board, struct sampler *sampler) {
    struct task_spec spec = {
        .kept_fds = {sampler->bell_fd}, .prepare = prepare, .userdata = sampler};
    bool is_spare = await_orders(board);

    if (slot_user(board->entries[0].slot))
        runner_lend_identity(slot_user(board->entries[0].slot), &spec);
    int r = task_assume(&spec);
    if (r < 0)
        return r;

    /* Only the GPUs' own probes are fit for threads. A recording keeps its order. */
    size_t first_of_gpus = board->count;
    while (first_of_gpus > 0 && !recording_is_on() &&
           probe_asks_firmware(probe_get(board->entries[first_of_gpus - 1].slot->probe)))
        first_of_gpus--;
    for (uint64_t began_usec = now_usec(); run_next(board); began_usec = now_usec())
        if (atomic_load(&board->next) > first_of_gpus &&
            now_usec() - began_usec >= FIRMWARE_WAIT_USEC)
            run_side_by_side(board);
    eventfd_write(sampler->bell_fd, 1);
    if (is_spare)
        sleep_usec(LINGER_USEC);
    return 0;
}
