/* The files of evidence: what the kernel and the driver said of the GPUs at the time of a fault.
 *
 * A reset or a reboot wipes all that, and a vendor asks for it before taking a part back. Each file
 * is plain text, and is written in two steps, so that the kernel's lines are safe on the disk
 * before the driver is asked anything. These functions block. */
#pragma once

#include <dirent.h>

#include "common/quantity.h"
#include "model/versions.h"
#include "model/world.h"

#define EVIDENCE_FOLDER "evidence"
#define EVIDENCE_NAME_SIZE 48
#define EVIDENCE_FILE_MAX_BYTES (4 * MIB)

struct evidence_spec {
    char name[EVIDENCE_NAME_SIZE]; /* from evidence_name() */
    const char *reason;
    struct versions versions;
    bool asks_driver; /* if not, the file has only the counts of the last samples */
};

/* Names sort by their time. */
void evidence_name(uint64_t wall_usec, char ret[static EVIDENCE_NAME_SIZE]);
/* Writes one file, and removes those for which there is no more room. Sets *ret_is_safe as soon as
 * the first step is on the disk, for a parent that must give up on the second. */
int evidence_write(const char *state_folder, struct world *world, const struct evidence_spec *spec,
                   bool *ret_is_safe);
/* Lists the files, oldest first, as scandir() does. */
int evidence_list(const char *folder, struct dirent ***ret);
