/* Hides the other GPUs from ROCr. It attaches to every GPU before it reads its visibility variable,
 * and one broken GPU would fail its start for all. */
#pragma once

#include "model/gpu-test.h"

/* Concludes if we may not open those that the order names. */
void devices_confine(const struct test_order *order);
