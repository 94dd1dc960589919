/* Where a GPU's sensors and its power cap are in sysfs. */
#pragma once

#define HWMON_PATH_SIZE 128

/* Finds the GPU's hwmon folder, whose number is arbitrary. */
int hwmon_find(const char *address, char ret[static HWMON_PATH_SIZE]);
