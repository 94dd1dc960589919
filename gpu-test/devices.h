/* Hides the other GPUs from ROCr. It attaches to every GPU before it reads its visibility variable,
 * and one broken GPU would fail its start for all.
 *
 * Only a device cgroup would hide them from KFD too, and we cannot count on being allowed to make
 * one. So we stand between the two: ROCr finds our open() and ioctl() before libc's. */
#pragma once

#include "model/gpu-test.h"

/* Concludes the test if we may not open the GPUs that the request names. */
void devices_confine(const struct test_request *request);
