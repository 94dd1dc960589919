/* Reading /sys, /dev and /opt, below the sysroot if there is one. Each call notes its path first,
 * so that a probe that never returns has already said where it is. */
#pragma once

#include "common/file.h"
#include "probes/facts.h"

#define PCI_DEVICES "/sys/bus/pci/devices"
#define KFD_ROOT "/sys/class/kfd/kfd"
/* An attribute is at most a page. Some capture tools pad it to that with NUL bytes. */
#define ATTRIBUTE_SIZE 4100

/* A child calls this before it changes identity. */
int sysfs_set_root(const char *sysroot);
/* Sets where the next probe's notes go. The parent can read them there while the probe hangs. */
void sysfs_set_notepad(char reading[static READING_SIZE]);

/* Notes what the probe is about to wait for. */
void probe_note(const char *format, ...) _printf_(1, 2);
/* Keeps the first error of a probe that goes on, with the path last noted. */
void mishap_record(struct mishap *mishap, int error);

/* Returns the length. Text is ended at a NUL and trimmed; an empty file gives -ENODATA. */
int sysfs_read(char *buffer, size_t size, const char *format, ...) _printf_(3, 4);
/* Returns the length, which is at most `size`. */
int sysfs_read_bytes(void *buffer, size_t size, const char *format, ...) _printf_(3, 4);
/* Decimal, or hexadecimal after 0x. Anything else gives -EBADMSG. */
int sysfs_read_u64(uint64_t *ret, const char *format, ...) _printf_(2, 3);
/* The last component of a link's target. */
int sysfs_read_link(char *buffer, size_t size, const char *format, ...) _printf_(3, 4);
/* Follows the links that the path ends in, keeping an absolute one below the sysroot. */
void sysfs_follow_links(char path[static READING_SIZE]);
int sysfs_open(int flags, const char *format, ...) _printf_(2, 3);
int sysfs_open_directory(DIR **ret, const char *format, ...) _printf_(2, 3);
int sysfs_stat(struct stat *ret, const char *format, ...) _printf_(2, 3);
int sysfs_access(int mode, const char *format, ...) _printf_(2, 3);

/* The number after `key` in a file of "key value" lines. */
int properties_get(const char *properties, const char *key, uint64_t *ret);

/* Whether a GPU is in runtime suspend, from which most reads would wake it. */
bool gpu_is_asleep(const char *address);

/* A group's name from /etc/group, or its number. Loads no NSS module from a job's mounts. */
void group_name_from_file(gid_t gid, char *buffer, size_t size);

/* Like sysfs_read_u64(), for an entry of an open folder, which saves the kernel the walk there. The
 * format spells the entry's whole path. */
int sysfs_read_u64_in(DIR *folder, const char *name, uint64_t *ret, const char *format, ...)
    _printf_(4, 5);
