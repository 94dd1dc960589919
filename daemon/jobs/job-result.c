#include "daemon/jobs/job-result.h"

#include "common/file.h"
#include "common/task.h"
#include "daemon/jobs/worker-log.h"

#define READ_TIMEOUT_USEC (5 * USEC_PER_SEC)
/* The runner begins a new page of the log after 8 MB. A job with more than these has no result. */
#define LOG_BYTES_MAX (512 * MIB)
#define PAGES_MAX 1024
#define PAGE_NAME_FORMAT "Worker_%Y%m%d-%H%M%S-utc.log"
#define PAGE_NAME_SIZE sizeof("Worker_20250601-120000-utc.log")

struct page {
    char name[PAGE_NAME_SIZE];
};

static int compare_pages(const void *a, const void *b) {
    return strcmp(((const struct page *)a)->name, ((const struct page *)b)->name);
}

/* Lists the pages that are named for the job's first second or a later one, oldest first. Returns
 * their number. */
static int list_pages(DIR *folder, const struct job *job, struct page ret[static PAGES_MAX]) {
    time_t start = (time_t)(job->start_wall_usec / USEC_PER_SEC);
    struct tm date = {0};
    char earliest[PAGE_NAME_SIZE] = "";
    size_t count = 0;

    gmtime_r(&start, &date);
    strftime(earliest, sizeof(earliest), PAGE_NAME_FORMAT, &date);
    for (const char *name; (name = directory_next(folder));) {
        if (!after_prefix(name, "Worker_") || strlen(name) != strlen(earliest) ||
            strcmp(name, earliest) < 0)
            continue;
        if (count == PAGES_MAX)
            return -EFBIG;
        copy_string(ret[count++].name, PAGE_NAME_SIZE, name);
    }
    qsort(ret, count, sizeof(*ret), compare_pages);
    return (int)count;
}

/* Names have only seconds, which cannot tell a job's first page from its neighbours' pages. */
static bool may_be_first_page(const struct statx *status, const struct job *job) {
    uint64_t birth_wall_usec = statx_guess_birth_usec(status);

    return birth_wall_usec >= job->start_wall_usec && birth_wall_usec <= job->end_wall_usec;
}

/* Takes what is read off *bytes_left. */
static int read_page(int folder_fd, const char *name, struct worker_log *log,
                     uint64_t *bytes_left) {
    _cleanup_close_ int fd =
        openat(folder_fd, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return negative_errno();
    if (!S_ISREG(status.st_mode))
        return -EBADFD;
    if ((uint64_t)status.st_size > *bytes_left)
        return -EFBIG;
    *bytes_left -= (uint64_t)status.st_size;
    for (size_t rest = (size_t)status.st_size; rest > 0;) {
        char piece[64 * KIB];
        ssize_t size = read(fd, piece, MIN(rest, sizeof(piece)));

        if (size <= 0)
            return size < 0 ? negative_errno() : 0;
        worker_log_feed(log, piece, (size_t)size);
        rest -= (size_t)size;
    }
    return 0;
}

/* On the host an operator may have made _diag a link. In a container we follow none, since its root
 * has fewer rights than a child of ours with the same uid. */
static DIR *open_folder(const struct runner *runner) {
    _cleanup_free_ char *path = xasprintf("%s/_diag", runner->directory);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_DIRECTORY |
                            (runner_has_own_view(runner) ? O_NOFOLLOW : 0));

    return fd < 0 ? NULL : fdopendir(fd);
}

static int read_log(void *shared, void *userdata) {
    const struct log_reader *reader = &((const struct open_record *)userdata)->log_reader;
    _cleanup_closedir_ DIR *folder = open_folder(reader->runner);
    struct worker_log *log = shared;
    struct page pages[PAGES_MAX];
    uint64_t bytes_left = LOG_BYTES_MAX;
    int count = folder ? list_pages(folder, reader->job, pages) : -ENOENT;

    if (count < 0)
        return count;
    for (int i = 0; i < count && log->n_workers <= 1; i++) {
        struct statx status;

        if (file_look(dirfd(folder), pages[i].name, &status) < 0 || !S_ISREG(status.stx_mode) ||
            (log->n_workers == 0 && !may_be_first_page(&status, reader->job)))
            continue;

        int r = read_page(dirfd(folder), pages[i].name, log, &bytes_left);
        if (r < 0)
            return r;
    }
    return log->n_workers > 0 ? 0 : -ENOENT;
}

static void on_log_read(void *shared, int result, void *userdata) {
    struct open_record *record = userdata;
    const struct worker_log *log = shared;

    if (result == 0) {
        record->facts.result = worker_log_result(log, record->log_reader.is_final);
        record->facts.failed_step = log->failed_step;
        job_record_introduce(&record->facts, &log->description);
        /* No hook has told us of such a job, and its log lacks the job's name. */
        if (log->has_failed_set_up && !record->origin.project && *log->description.repository) {
            record->origin = job_description_origin(&log->description);
            record->origin.work = 0;
        }
    }
    record->log_reader.is_done = true;
    node_wake(record->log_reader.node);
}

static void begin_reading(struct node *node, const struct runner *runner, struct job *job) {
    struct log_reader *reader = &job->record->log_reader;
    struct task_spec spec = {.credentials = &runner->credentials,
                             .mounts_of = job_is_live(job) ? job->worker : runner->stand_in,
                             .needs_mounts = runner_has_own_view(runner),
                             .shared_size = sizeof(struct worker_log),
                             .timeout_usec = READ_TIMEOUT_USEC,
                             .run = read_log,
                             .on_done = on_log_read,
                             .userdata = job->record};

    task_abandon(reader->task);
    *reader = (struct log_reader){.node = node,
                                  .runner = runner,
                                  .job = job,
                                  .over_usec = job->over.moment.usec,
                                  .is_final = !job_is_live(job)};
    if (!runner->has_credentials || !*runner->directory ||
        (spec.needs_mounts && spec.mounts_of.pid == 0))
        reader->is_done = true;
    else
        task_start(node_event(node), &spec, &reader->task);
}

bool job_result_read(struct node *node, const struct runner *runner, struct job *job) {
    const struct log_reader *reader = &job->record->log_reader;

    if (reader->over_usec != job->over.moment.usec || reader->is_final == job_is_live(job))
        begin_reading(node, runner, job);
    return reader->is_done;
}
