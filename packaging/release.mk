# What a release consists of: the source archive, the two packages, the image and the charts.

VERSION := $(shell sed -n 's/.*PRODUCT_VERSION "\(.*\)"/\1/p' common/product.h)
RELEASE := runner-health-$(VERSION)
ARCHIVE = $(BUILD)/$(RELEASE).tar.gz
IMAGE_FILE ?= $(BUILD)/$(RELEASE)-image.tar
BUILDAH ?= buildah
WITH_VERSION = sed 's/@VERSION@/$(VERSION)/'

# From the files as they are, so that it works in an unpacked archive too.
SOURCE_FILES := .ci .clang-format .clang-tidy .dockerignore .github .gitignore CHANGELOG.md LICENSE Makefile README.md \
	checks cli clients common config daemon docs examples gpu-test hook model node packaging probes systemd tests

dist:
	@mkdir -p $(BUILD)
	tar -czf $(ARCHIVE) --transform 's|^|$(RELEASE)/|S' --sort=name --owner=0 \
		--group=0 --numeric-owner --exclude=__pycache__ $(SOURCE_FILES)

# Built from that archive, unless the last build had the same one and the same libraries.
deb: dist
	@tests/tools/setup deb
	@packaging/is-current $(ARCHIVE) $(BUILD)/deb || $(MAKE) --no-print-directory build-deb
	$(RM) runner-health_*.deb
	cp $(BUILD)/deb/runner-health_*.deb .

# packaging/debian is moved to where debhelper expects it.
build-deb:
	$(RM) -r $(BUILD)/deb
	mkdir $(BUILD)/deb
	tar -xzf $(ARCHIVE) -C $(BUILD)/deb
	cd $(BUILD)/deb/$(RELEASE) && cp -r packaging/debian . && \
		$(WITH_VERSION) debian/changelog.in >debian/changelog && \
		env -u MAKEFLAGS -u MAKELEVEL -u BUILD -u CFLAGS dpkg-buildpackage --build=binary --no-sign
	cp $(ARCHIVE) $(BUILD)/deb/built.tar.gz

# A program that links what ours load as they go, so that the package can depend on that.
$(BUILD)/loaded-libraries:
	echo 'int main(void) { return 0; }' | \
		$(CC) -x c -o $@ - -Wl,--no-as-needed $(shell $(PKG_CONFIG) --libs $(LOADED_LIBRARIES))

rpm: deb
	@tests/tools/setup rpm
	$(RM) -r $(BUILD)/rpm runner-health-*.rpm
	install -D -t $(BUILD)/rpm/SOURCES $(addprefix packaging/rpm/,post preun postun)
	cp runner-health_*.deb $(BUILD)/rpm/SOURCES/runner-health.deb
	$(WITH_VERSION) packaging/rpm/runner-health.spec.in >$(BUILD)/rpm/runner-health.spec
	rpmbuild --quiet -bb --define '_topdir $(abspath $(BUILD))/rpm' $(BUILD)/rpm/runner-health.spec
	cp $(BUILD)/rpm/RPMS/*/runner-health-*.rpm .

# A file for `docker load`. IMAGE_OPTIONS='--build-arg BASE=NAME' starts from another image.
image:
	@tests/tools/setup image
	@mkdir -p $(dir $(IMAGE_FILE))
	$(RM) $(IMAGE_FILE)
	$(BUILDAH) bud --quiet --isolation chroot $(IMAGE_OPTIONS) \
		-f packaging/container/Containerfile -t $(RELEASE) .
	$(BUILDAH) push --quiet $(RELEASE) docker-archive:$(IMAGE_FILE):runner-health:$(VERSION)

charts:
	@tests/tools/setup charts
	$(RM) -r $(BUILD)/charts
	$(HELM) package --destination $(BUILD)/charts $(CHARTS)

# Gathers them all in $(BUILD)/release.
release: deb rpm image charts
	$(RM) -r $(BUILD)/release
	mkdir $(BUILD)/release
	cp $(ARCHIVE) runner-health_*.deb runner-health-*.rpm $(IMAGE_FILE) $(BUILD)/charts/* $(BUILD)/release
	cd $(BUILD)/release && sha256sum -- * >../SHA256SUMS && mv ../SHA256SUMS .

# Fails unless TAG is this version's.
check-tag:
	@[ "$$TAG" = v$(VERSION) ] || { echo "The tag is $$TAG, but common/product.h says $(VERSION)." >&2; exit 1; }

.PHONY: dist deb build-deb rpm image charts release check-tag
