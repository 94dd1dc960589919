# Targets that install what they need, and then build in a second make that can see it.

JOBS := $(shell nproc)
TOOLS := tests/tools
QUICK_SUITES := tests/unit tests/scenarios
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/*.c))
FUZZERS := $(patsubst tests/fuzz/targets/%.c,$(BUILD)/fuzz/%,$(wildcard tests/fuzz/targets/*.c))
TEST_SOURCES := $(wildcard tests/unit/*.c tests/sim/*.c tests/sim/*/*.c tests/fuzz/*.c tests/fuzz/*/*.c)
TEST_CFLAGS = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags cmocka fuse3))
ROCR = $(shell $(TOOLS)/setup cache-path)/rocr
ACTIONLINT ?= $(shell $(TOOLS)/setup cache-path)/kubernetes/bin/actionlint
ROCR_CFLAGS = -isystem $(ROCR)/include -isystem tests/sim/kfd
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SUBMAKE = $(MAKE) --no-print-directory -s -j$(JOBS)
RUN = BUILD=$(BUILD) PYTHON=$(PYTHON) $(TOOLS)/isolate
# Debian 11's pytest-xdist has no groups. The shell asks, since it may only just have been installed.
PYTEST = pytest -c tests/pytest.ini $$($(PYTHON) -m pytest --help | grep -q loadgroup && echo --dist loadgroup)

# ASan must have the allocator to itself.
$(BUILD)/tests/%.so: tests/sim/%.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(if $(findstring sanitize,$(CFLAGS)),-DWITHOUT_ALLOCATION) -O2 -U_FORTIFY_SOURCE -shared -fPIC -o $@ $< -ldl

$(BUILD)/tests/kfd.so: $(wildcard tests/sim/kfd/*.[ch] gpu-test/kernel/*)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(ROCR_CFLAGS) $(WARNINGS) -O3 -U_FORTIFY_SOURCE -ftls-model=initial-exec -shared -fPIC \
		-o $@ $(filter tests/%.c,$^) -ldl -lm

$(BUILD)/tests/lanes.so: tests/sim/kfd/lanes.c $(wildcard tests/sim/kfd/*.h gpu-test/kernel/*)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(ROCR_CFLAGS) $(WARNINGS) -O3 -shared -fPIC -o $@ $< -lm

$(BUILD)/tests/hang: tests/sim/hang.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(TEST_CFLAGS) $(WARNINGS) -O2 -o $@ $< $(shell $(PKG_CONFIG) --libs fuse3)

$(BUILD)/tests/classify: tests/sim/classify.c $(CORE)
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $^ $(LIBRARY_LIBS)

$(BUILD)/tests/%: tests/unit/%.c $(call objects,$(filter-out %/main.c,$(DAEMON_SOURCES))) $(CORE)
	@mkdir -p $(@D)
	$(COMPILE) $(TEST_CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARY_LIBS) $(shell $(PKG_CONFIG) --libs cmocka)

$(BUILD)/fuzz/%: $(call objects,tests/fuzz/targets/%.c tests/fuzz/fuzz.c \
		$(filter-out %/main.c,$(DAEMON_SOURCES) $(HOOK_SOURCES))) $(CORE)
	@mkdir -p $(@D)
	$(LINK) -fsanitize=fuzzer -o $@ $^ $(LIBRARY_LIBS)

.SECONDARY:
-include $(wildcard $(BUILD)/obj/tests/fuzz/*.d $(BUILD)/obj/tests/fuzz/*/*.d)

simulator: all $(BUILD)/tests/shim.so $(BUILD)/tests/strain.so $(if $(wildcard $(ROCR).ready),$(BUILD)/tests/kfd.so)
test-programs: simulator $(BUILD)/tests/hang $(BUILD)/tests/classify $(UNIT_TESTS)

setup:
	@$(TOOLS)/setup build

demo bench soak:
	@$(TOOLS)/setup $@
	@$(SUBMAKE) simulator
	@$(RUN) tools.$@ $(BENCH) $(SOAK)

# TESTS picks some, as in TESTS='-k docker'.
test:
	@$(TOOLS)/setup test
	@$(SUBMAKE) test-programs
	@$(RUN) $(PYTEST) -n auto $(or $(TESTS),$(QUICK_SUITES))

test-package: deb rpm
	@$(TOOLS)/setup package
	@$(SUBMAKE) simulator
	@$(RUN) $(PYTEST) -n 2 $(or $(TESTS),tests/packaging)

test-system test-engines test-incidents test-limits: test-%:
	@$(TOOLS)/setup test
	@$(SUBMAKE) simulator
	@$(RUN) $(PYTEST) -n auto $(or $(TESTS),tests/$*)

# The images are built first, since that needs the network.
test-cluster:
	@$(TOOLS)/setup cluster
	@$(SUBMAKE) simulator
	@TEST_NETWORK=1 $(RUN) tools.images
	@$(RUN) $(PYTEST) $(or $(TESTS),tests/cluster)

test-driver: deb
	@$(TOOLS)/setup driver
	@$(SUBMAKE) simulator $(BUILD)/tests/lanes.so
	@$(RUN) $(PYTEST) -n 2 --dist loadfile $(or $(TESTS),tests/driver)

# These download whole Debian trees, and build and install in them.
test-fresh: deb rpm
	@$(TOOLS)/setup package
	@$(SUBMAKE) simulator
	@TEST_NETWORK=1 $(RUN) $(PYTEST) -n 4 $(or $(TESTS),tests/fresh)

test-sanitized:
	@$(MAKE) --no-print-directory test BUILD=$(BUILD)-sanitized CFLAGS='$(SANITIZE)' \
		TESTS='$(or $(TESTS),$(QUICK_SUITES)) -m "not unsanitized"'

# FUZZ='--seconds 300 state' runs longer, or only some.
fuzz:
	@$(TOOLS)/setup fuzz
	@$(SUBMAKE) run-fuzzers BUILD=$(BUILD)-fuzz CC=clang WARNINGS= CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link'

run-fuzzers: $(FUZZERS)
	@$(RUN) tools.fuzz $(FUZZ)

series:
	@$(TOOLS)/setup test
	@$(SUBMAKE) simulator
	@$(RUN) tools.series $(SERIES)

# TREES names folders of kernel source.
kernel-lines: $(BUILD)/tests/classify
	@$(RUN) tools.kernel_lines $(TREES)

docs: all
	@$(RUN) tools.reference

C_FILES := $(SOURCES) $(TEST_SOURCES) gpu-test/kernel/kernel.c \
	$(filter-out $(BUILD)% build%,$(wildcard */*.h */*/*.h */*/*/*.h))
SHELL_FILES := $(addprefix $(BUILD)-lint/,job-started.sh job-completed.sh) packaging/completion.bash \
	packaging/after-install packaging/before-removal packaging/is-current $(addprefix packaging/rpm/,post preun postun) \
	$(addprefix packaging/debian/,postinst prerm postrm) $(TOOLS)/setup $(TOOLS)/isolate \
	$(TOOLS)/worker $(TOOLS)/kubelet-bed tests/driver/build-guest .ci/run

format:
	clang-format -i $(C_FILES)

lint:
	@$(TOOLS)/setup lint
	@$(SUBMAKE) run-linters

run-linters:
	clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) -m flake8 --max-line-length 100 tests tests/driver/guest/agent tests/driver/guest/use-gpu
	$(MAKE) BUILD=$(BUILD)-lint WARNINGS='$(WARNINGS) -Werror' test-programs gpu-code
	$(PYTHON) $(TOOLS)/gpu_code.py $(BUILD)-lint/gpu-code $(ROCR)/include
	$(PYTHON) $(TOOLS)/include_rule.py $(BUILD)-lint/obj
	shellcheck $(SHELL_FILES)
	$(ACTIONLINT) .github/workflows/*.yml
	printf '%s\n' $(SOURCES) $(TEST_SOURCES) | \
		xargs -P $(JOBS) -I FILE clang-tidy --quiet FILE -- $(LANGUAGE) -isystem $(BUILD)-lint/generated $(TEST_CFLAGS) $(ROCR_CFLAGS) -fno-caret-diagnostics

.PHONY: simulator test-programs setup demo bench soak test test-system test-package test-engines test-incidents test-limits test-cluster test-driver test-fresh test-sanitized fuzz run-fuzzers series kernel-lines docs format lint run-linters
