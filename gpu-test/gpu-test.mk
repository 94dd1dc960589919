# The GPU's code is kept ready-made in gpu-test/code, so that building the product needs no clang.

GPU_ARCHES := gfx908 gfx90a gfx942 gfx950
GPU_CLANG ?= clang-22

# ROCr must find our open() and ioctl() before libc's: see gpu-test/devices.c.
$(BUILD)/runner-health-gpu-test: $(call objects,$(GPU_TEST_SOURCES)) $(CORE)
	$(LINK) $(foreach name,open open64 ioctl,-Wl,--export-dynamic-symbol=$(name)) -o $@ $^ -ldl -lm

$(call objects,gpu-test/code.c): $(GPU_ARCHES:%=gpu-test/code/%.hsaco)

# Code object version 4, since ROCr before 6.4 refuses the generic targets of version 6.
$(BUILD)/gpu-code/%.hsaco: $(wildcard gpu-test/kernel/*)
	@mkdir -p $(@D)
	$(GPU_CLANG) --target=amdgcn-amd-amdhsa -mcpu=$* -nogpulib -O2 -mcode-object-version=4 \
		-fvisibility=hidden -fno-ident -Wall -Wextra -Werror -include gpu-test/kernel/amdgcn.h \
		-o $@ gpu-test/kernel/kernel.c

gpu-code: $(GPU_ARCHES:%=$(BUILD)/gpu-code/%.hsaco)

.PHONY: gpu-code
