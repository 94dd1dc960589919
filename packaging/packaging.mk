# Installing, and the manifests that are made from the chart.

PREFIX ?= /usr/local
SYSCONF_DIR := /etc
# systemd looks below no other prefix.
SYSTEMD_DIR ?= $(if $(filter /usr,$(PREFIX)),/usr,/usr/local)/lib/systemd/system
CHARTS := $(patsubst %/Chart.yaml,%,$(wildcard packaging/*/Chart.yaml))

ROOT = $(DESTDIR)$(PREFIX)
HOOK_DIR = $(ROOT)/libexec/runner-health
DOC_DIR = $(ROOT)/share/doc/runner-health
UNITS := runner-health.service runner-health.socket
MANUALS := runner-health.1 runner-health.conf.5 runner-healthd.8
manual_path = $(ROOT)/share/man/man$(subst .,,$(suffix $(1)))/$(1)
# At the same paths as here, so that the manual's links hold.
DOCUMENTS := README.md CHANGELOG.md config/runner-health.conf \
	$(wildcard docs/*.md examples/* packaging/kubernetes/* packaging/prometheus/*) \
	$(shell find $(CHARTS) ! -type d)
COMPLETION = $(ROOT)/share/bash-completion/completions/runner-health
NEEDRESTART = $(DESTDIR)$(SYSCONF_DIR)/needrestart/conf.d/runner-health.conf

# By rename, so that a job that starts meanwhile finds either the old file or the new.
define replace
	install -D -m 755 $(1) $(2)/.$(notdir $(1)).new && mv -f $(2)/.$(notdir $(1)).new $(2)/$(notdir $(1))

endef

install-programs: all
	$(call replace,$(BUILD)/runner-health,$(ROOT)/bin)
	$(call replace,$(BUILD)/runner-healthd,$(ROOT)/sbin)
	$(foreach file,runner-health-hook runner-health-gpu-test job-started.sh job-completed.sh,$(call replace,$(BUILD)/$(file),$(HOOK_DIR)))
	$(RM) $(HOOK_DIR)/REMOVED

install: install-programs
	install -D -m 644 -t $(DESTDIR)$(SYSTEMD_DIR) $(addprefix systemd/,$(UNITS))
	sed -i 's|=\(-\?\)/usr/|=\1$(PREFIX)/|' $(DESTDIR)$(SYSTEMD_DIR)/runner-health.service
	install -d -m 700 $(DESTDIR)$(SYSCONF_DIR)/runner-health
	install -d $(DESTDIR)$(SYSCONF_DIR)/runner-health/conf.d
	install -D -m 644 packaging/needrestart.conf $(NEEDRESTART)
	$(foreach page,$(MANUALS),install -D -m 644 docs/man/$(page) $(call manual_path,$(page)) &&) true
	install -D -m 644 packaging/completion.bash $(COMPLETION)
	for file in $(DOCUMENTS); do install -D -m 644 $$file $(DOC_DIR)/$$file || exit; done

# The config and the state stay, and so do the hook scripts. With DESTDIR, no runner uses those.
uninstall:
ifeq ($(DESTDIR),)
	[ ! -e $(ROOT)/bin/runner-health ] || packaging/before-removal $(ROOT)/bin/runner-health $(HOOK_DIR)
	-[ ! -d /run/systemd/system ] || systemctl disable $(UNITS)
	$(RM) $(HOOK_DIR)/runner-health-hook $(HOOK_DIR)/runner-health-gpu-test
else
	$(RM) -r $(HOOK_DIR)
endif
	$(RM) $(ROOT)/bin/runner-health $(ROOT)/sbin/runner-healthd $(COMPLETION) $(NEEDRESTART)
	$(RM) $(addprefix $(DESTDIR)$(SYSTEMD_DIR)/,$(UNITS)) $(foreach page,$(MANUALS),$(call manual_path,$(page)))
	$(RM) -r $(DOC_DIR)

# The plain manifests are the chart with its rights over pods confined to one namespace.
# MANIFESTS names another folder for them.
HELM ?= $(shell tests/tools/setup cache-path)/kubernetes/bin/helm
MANIFESTS ?= packaging/kubernetes

manifests:
	for name in rbac daemonset; do \
		$(HELM) template runner-health packaging/helm --namespace runner-health \
			--set 'createNamespace=true,runnerNamespaces={arc-runners}' \
			--show-only templates/$$name.yaml >$(MANIFESTS)/$$name.yaml || exit; \
		sed -i -e '1c# Made by `make manifests`, from packaging/helm.' -e '/^# Source:/d' \
			-e '/managed-by: Helm$$/d' -e '/helm.sh.chart:/d' $(MANIFESTS)/$$name.yaml; \
	done
	for path in packaging/attach/examples/*.yaml; do \
		$(HELM) template packaging/attach --set runnerHealth.image.repository=runner-health \
			-f $$path >$(MANIFESTS)/$${path##*/} || exit; \
		sed -i -e '1c# Made by `make manifests`: packaging/attach, rendered over' \
			-e "2c# $$path. Render it over your own values instead." $(MANIFESTS)/$${path##*/}; \
	done

.PHONY: install-programs install uninstall manifests
