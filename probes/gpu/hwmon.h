#pragma once

#include "probes/facts.h"
#include "probes/sysfs.h"

#define HWMON_PATH_SIZE 128

/* The GPU's hwmon folder, whose number is arbitrary. */
static inline int hwmon_find(const char *address, char ret[static HWMON_PATH_SIZE]) {
    _cleanup_closedir_ DIR *folders = NULL;
    int r = sysfs_open_directory(&folders, PCI_DEVICES "/%s/hwmon", address);
    const char *name = r < 0 ? NULL : directory_next(folders);

    if (!name)
        return r < 0 ? r : -ENOENT;
    print_string(ret, HWMON_PATH_SIZE, PCI_DEVICES "/%s/hwmon/%s", address, name);
    return 0;
}
