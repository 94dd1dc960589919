/* For each record of a kernel log on its input, prints what the product makes of it: the number of
 * its kind, and whether its wording is in the table. */

#include <stdio.h>

#include "probes/gpu/kernel-lines.h"

int main(void) {
    struct kernel_report report = {0};
    char line[8192];

    while (fgets(line, sizeof(line), stdin)) {
        struct kernel_record record = {0};

        kernel_record_parse(line, &report, &record);
        printf("%d %d\n", record.event.kind, record.is_known);
    }
    return 0;
}
