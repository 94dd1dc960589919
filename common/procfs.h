/* Reads and signals processes, through /proc and pidfds. Some files in /proc wait for the process's
 * memory lock, which a hung GPU can hold for ever, so this header says which calls are safe in the
 * daemon itself. */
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
    bool is_exiting; /* set before the kernel closes its descriptors */
    char name[16];
};

static inline bool process_id_equal(struct process_id a, struct process_id b) {
    return a.pid == b.pid && a.start_ticks == b.start_ticks;
}

/* Holds on to the present /proc for later calls. A child does this before it enters other
 * mounts. */
void procfs_keep(void);
/* Opens a folder below /proc, or with "." /proc itself. */
DIR *procfs_open_directory(const char *path);
int procfs_read_link(const char *path, char *buffer, size_t size);
/* The calls from here to pidfd_signal() take no memory lock, so the daemon may make them. */
int process_read(pid_t pid, struct process *ret);
/* Reads the next live process from an open /proc, by rising pid. Kernel threads are left out. */
bool process_next(DIR *proc, struct process *ret);
/* A zombie counts as dead. A process that cannot be read for lack of descriptors or memory does
 * not. */
bool process_is_alive(struct process_id id);
/* Finds the nearest ancestor called `name`, which may be the process itself. ret_child, if not
 * NULL, gets the ancestor's child on the way there. */
int process_find_ancestor(pid_t pid, const char *name, struct process *ret, pid_t *ret_child);
int process_find_child(pid_t parent, const char *name, struct process *ret);
int process_read_credentials(pid_t pid, struct credentials *ret);
/* Reads the rest of the line of /proc/PID/status that starts with `field`, such as "SigIgn:". */
int process_read_status(pid_t pid, const char *field, char **ret);
/* Returns a pidfd for this very process, or -ESRCH if it is gone or its pid has been reused. */
int process_open(struct process_id id);
int pidfd_signal(int pidfd, int signal_number);

/* Reads a file below /proc/PID. "environ" and "cmdline" can block behind a hung GPU. */
int process_read_file(pid_t pid, const char *name, struct text *ret);

/* Whether the signal is in a mask of /proc/PID/status, such as "SigIgn:". */
bool process_mask_has(pid_t pid, const char *field, int signal_number);
/* Whether SIGTERM can have no effect, because the process ignores it or is a container's init
 * without a handler. */
bool process_is_deaf(pid_t pid);

/* Returns the time in ticks since boot, as in a process's start_ticks. */
uint64_t ticks_now(void);
uint64_t process_start_wall_usec(struct process_id id);
