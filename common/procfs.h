#pragma once

#include <dirent.h>

#include "common/credentials.h"
#include "common/text.h"

/* Pids are reused; a pid with its start time is not. A pid of 0 means no process. */
struct process_id {
    int64_t pid;
    uint64_t start_ticks;
};

struct process {
    struct process_id id;
    pid_t parent;
    char state; /* R, S, D, T, Z and so on */
    bool of_kernel;
    bool is_exiting; /* from before its descriptors are closed */
    char name[16];
};

static inline bool process_id_equal(struct process_id a, struct process_id b) {
    return a.pid == b.pid && a.start_ticks == b.start_ticks;
}

/* For a child that is about to enter other mounts: all here keeps to the /proc that it has now. */
void procfs_keep(void);
/* A folder below /proc, or "." for that itself. */
DIR *procfs_open_directory(const char *path);
int procfs_read_link(const char *path, char *buffer, size_t size);
/* These do not wait for the process's memory lock, so the daemon may call them. */
int process_read(pid_t pid, struct process *ret);
/* The next live process in an open /proc, in rising order. Kernel threads are left out. */
bool process_next(DIR *proc, struct process *ret);
/* False for a zombie too. A lack of descriptors or memory does not make a process dead. */
bool process_is_alive(struct process_id id);
/* The ancestor called `name` that is nearest, or the process itself. ret_child, if not NULL,
 * gets the ancestor's child on the way there. */
int process_find_ancestor(pid_t pid, const char *name, struct process *ret, pid_t *ret_child);
int process_find_child(pid_t parent, const char *name, struct process *ret);
int process_read_credentials(pid_t pid, struct credentials *ret);
/* The rest of the line of /proc/PID/status that starts with `field`, such as "SigIgn:". */
int process_read_status(pid_t pid, const char *field, char **ret);
/* A pidfd that is certain to refer to this very process. */
int process_open(struct process_id id);
int pidfd_signal(int pidfd, int signal_number);

/* A file below /proc/PID. "environ" and "cmdline" can block behind a hung GPU. */
int process_read_file(pid_t pid, const char *name, struct text *ret);

/* Whether the signal is in a mask of its status, such as "SigIgn:". */
bool process_mask_has(pid_t pid, const char *field, int signal_number);
/* Whether SIGTERM can have no effect: it is ignored, or this is a container's init with no handler.
 */
bool process_is_deaf(pid_t pid);

/* The present, on the clock of start times. */
uint64_t ticks_now(void);
uint64_t process_start_wall_usec(struct process_id id);
