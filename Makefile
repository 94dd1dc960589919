# `make` leaves the programs and the hook scripts in $(BUILD), and they work from there.

BUILD ?= build
PKG_CONFIG ?= pkg-config
PYTHON ?= /usr/bin/python3

LIBRARIES := libsystemd libdrm inih jansson libmicrohttpd nettle hogweed gmp libnghttp2 libprotobuf-c
# Loaded at first use, and not linked: see common/library.h.
LOADED_LIBRARIES := libcurl
# Deferred, so that `make demo` and `make test` can install the libraries first.
LIBRARY_CFLAGS = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(LIBRARIES) $(LOADED_LIBRARIES)))
# The packages name here the libraries that they link statically.
LINKED_IN ?=
LIBRARY_LIBS = $(LINKED_IN:%=-l:lib%.a) $(shell $(PKG_CONFIG) --libs $(filter-out $(LINKED_IN),$(LIBRARIES))) -ldl

CFLAGS ?= -O2 -g -D_FORTIFY_SOURCE=2 -fstack-protector-strong
LDFLAGS ?= -Wl,-z,relro,-z,now
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wwrite-strings -Wvla -Wno-unused-parameter -Wno-missing-field-initializers
LANGUAGE = -std=gnu11 -pthread -D_GNU_SOURCE -I. -isystem $(BUILD)/generated $(LIBRARY_CFLAGS)
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -Wl,--as-needed

sources = $(sort $(wildcard $(foreach depth,* */* */*/*,$(addsuffix /$(depth).c,$(1)))))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

CORE_SOURCES := $(call sources,common config clients model probes checks node)
DAEMON_SOURCES := $(call sources,daemon)
HOOK_SOURCES := $(wildcard hook/*.c)
CLI_SOURCES := $(call sources,cli) $(filter-out hook/main.c,$(HOOK_SOURCES))
GPU_TEST_SOURCES := $(wildcard gpu-test/*.c)
SOURCES := $(sort $(CORE_SOURCES) $(DAEMON_SOURCES) $(HOOK_SOURCES) $(CLI_SOURCES) $(GPU_TEST_SOURCES))
CORE := $(BUILD)/obj/core.a

all: $(addprefix $(BUILD)/,runner-healthd runner-health runner-health-hook runner-health-gpu-test \
	job-started.sh job-completed.sh)

# The messages of the two gRPC calls.
MESSAGES := $(patsubst common/%.proto,$(BUILD)/generated/%.pb-c,$(wildcard common/*.proto))

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: common/%.proto
	@mkdir -p $(@D)
	protoc --proto_path=common --c_out=$(@D) $<

$(BUILD)/generated/%.o: $(BUILD)/generated/%.c
	$(CC) $(LANGUAGE) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

$(BUILD)/obj/%.o: %.c Makefile | $(MESSAGES:=.h)
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c -o $@ $<

$(CORE): $(call objects,$(CORE_SOURCES)) $(MESSAGES:=.o)
	$(RM) $@
	$(AR) qcs $@ $^

$(BUILD)/runner-healthd: $(call objects,$(DAEMON_SOURCES)) $(CORE)
	$(LINK) -o $@ $^ $(LIBRARY_LIBS)

$(BUILD)/runner-health: $(call objects,$(CLI_SOURCES)) $(CORE)
	$(LINK) -o $@ $^ $(LIBRARY_LIBS)

# Static, since it also runs in runners' containers, which may have any libraries. A sanitizer cannot
# be linked so.
$(BUILD)/runner-health-hook: $(call objects,$(HOOK_SOURCES)) $(CORE)
	$(LINK) $(if $(findstring sanitize,$(CFLAGS)),,-static-pie) -o $@ $^ $(shell $(PKG_CONFIG) --static --libs jansson)

$(BUILD)/job-%.sh: hook/job-%.sh.in hook/common.sh.in
	@mkdir -p $(@D)
	sed -e '/^@COMMON@$$/{r hook/common.sh.in' -e 'd}' $< | \
		sed "s/@PHASE@/$$(echo $* | tr a-z A-Z)/g" >$@
	chmod 755 $@

clean:
	$(RM) -r $(BUILD) $(BUILD)-*

include gpu-test/gpu-test.mk
include packaging/packaging.mk
include packaging/release.mk
include tests/tests.mk
include tests/walk/walk.mk
-include $(patsubst %.o,%.d,$(call objects,$(SOURCES)))

.PHONY: all clean
.DELETE_ON_ERROR:
