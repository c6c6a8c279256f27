# docs/install.md and docs/contributing.md describe these targets.

PREFIX ?= /usr/local
BIN := bin
DIST := dist
RELEASE_FLAGS := -trimpath
# Of the .deb and the .rpm. Another than this machine's needs a cross compiler in CC.
PACKAGE_ARCH = $(shell go env GOHOSTARCH)

VERSION_PACKAGE := github.com/iserctl/iserctl/internal/base/version
stamp = -X $(VERSION_PACKAGE).stampedVersion=$(word 1,$(1)) -X $(VERSION_PACKAGE).stampedCommit=$(word 2,$(1))
go-build = go build -buildvcs=false -ldflags '$(1) $(call stamp,$(shell packaging/version))'

GOLANGCI_VERSION := 2.12.2
CACHE := $(or $(LAB_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/iserctl)
GOLANGCI := $(CACHE)/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint

# Debian's names. The race detector needs gcc, and lint reads the benchmarks that link ISA-L and libiscsi.
HOST_PACKAGES := gcc libc6-dev libisal-dev libiscsi-dev libibverbs-dev librdmacm-dev fio iproute2 libnbd-bin nbdkit qemu-utils \
	qemu-block-extra qemu-user libiscsi-bin sg3-utils tgt tshark git rpm mandoc
GUEST_PACKAGES := qemu-system-x86 busybox-static cpio kmod xz-utils debian-archive-keyring libelf1 \
	libvirt-clients libxml2-utils \
	ibverbs-providers ibverbs-utils librdmacm1 e2fsprogs btrfs-progs systemd udev fdisk dmsetup cryptsetup-bin libaio1 libedit2
# qemu-storage-daemon, and the keys for fetching libblkio.
BENCH_PACKAGES := qemu-system-common debian-archive-keyring
# To install these would rebuild the host's initramfs and start services on its disks, so only the guest gets them.
GUEST_UNPACKED := lvm2 mdadm libdevmapper-event1.02.1

# For example: make test-guest RUN=Ext4 PKG=./test/guest V=1
PKG := ./...
export RUN
HEAVY := ^TestHeavy
# Property tests are repeatable. 0 picks a new seed each time.
export RAPID_SEED ?= 1
run-tests = go run ./test/run -run "$$RUN" $(if $(V),-v)

.PHONY: build demo install uninstall package lint compat baseline test test-unit test-e2e test-heavy test-guest soak fuzz \
	bench loadgen bench-guest clean host-tools host-packages nfpm guest-tools

build:
	$(go-build) -o $(BIN)/iserctl ./cmd/iserctl

# Only when the source is newer, so that "make && sudo make install" needs no Go in root's PATH.
$(BIN)/iserctl: go.mod go.sum $(shell find . -name '*.go' ! -name '*_test.go' -o -name '*.[chs]')
	$(go-build) -o $@ ./cmd/iserctl

# This binary lacks rdma-core, so it must not be the one that gets installed.
demo:
	CGO_ENABLED=0 $(go-build) -o $(BIN)/static/iserctl ./cmd/iserctl
	$(BIN)/static/iserctl demo

install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)
install: $(BIN)/iserctl
	packaging/install $(BIN)/iserctl

uninstall:
	packaging/install --remove

release-build = $(call go-build,-s -w) $(RELEASE_FLAGS)
package:
	rm -f $(DIST)/iserctl[-_]* $(DIST)/SHA256SUMS
	CGO_ENABLED=0 GOARCH=amd64 $(release-build) -o $(DIST)/iserctl-linux-amd64 ./cmd/iserctl
	CGO_ENABLED=0 GOARCH=arm64 $(release-build) -o $(DIST)/iserctl-linux-arm64 ./cmd/iserctl
	CGO_ENABLED=1 GOARCH=$(PACKAGE_ARCH) $(release-build) -o $(DIST)/iserctl-packed ./cmd/iserctl
	NATIVE=$(DIST)/iserctl-linux-$$(go env GOHOSTARCH) packaging/build $(DIST)/iserctl-packed $(DIST)
	rm $(DIST)/iserctl-packed
	cd $(DIST) && sha256sum iserctl[-_]* >SHA256SUMS

lint: $(GOLANGCI) host-tools
	@files=$$("$$(go env GOROOT)/bin/gofmt" -l .) && [ -z "$$files" ] || { echo "gofmt would change:" $$files; exit 1; }
	go vet -tags guest,isal,libiscsi ./...
	CGO_ENABLED=0 GOARCH=arm64 go build ./...
	"$(GOLANGCI)" run --allow-serial-runners ./...

# "make baseline BREAK=1" also accepts a change that breaks users.
compat: export BASELINE := complete
baseline: export BASELINE := $(if $(BREAK),replace,extend)
compat baseline: host-packages
	test/compat/api test/compat/testdata
	go test -count=1 ./cmd/iserctl -run TestCommandLineKeepsItsPromises

# The longest packages start first, so that none is left to run alone at the end.
test: PKG := ./test/e2e ./test/fault ./cmd/... ./test/... ./...
test: lint compat host-tools
	$(run-tests) -on host $(if $(RUN),,-skip '$(HEAVY)') $(PKG)

test-unit: host-tools
	$(run-tests) -on host $$(go list $(PKG) | grep -v /test/e2e)

test-e2e: host-tools
	$(run-tests) -on host ./test/e2e

test-heavy: RUN := $(HEAVY)
test-heavy: guest-tools
	$(run-tests) -on host $(PKG)

# All that "make test" leaves out, unless RUN or PKG picks guest tests.
test-guest: guest-tools $(if $(RUN)$(filter command,$(origin PKG)),,test-heavy)
	$(run-tests) -on guest $(PKG)

SEED := 0
SOAK := 10m
soak:
	go test -v -count=1 -timeout 0 ./test/fault -run NoFault -seed $(SEED) -soak $(SOAK)

# FUZZTIME is for each fuzzer. For example: make fuzz PKG=./iscsi/... FUZZTIME=10s
FUZZTIME := 5m
fuzz:
	test/fuzz $(FUZZTIME) $(PKG)

# For example: make bench BDEVPERF=/opt/spdk/bdevperf BENCH='-parts direct -rounds 3 -loads read-4k-32'
bench: build loadgen
	$(if $(findstring -parts,$(BENCH)),,go run -tags isal ./test/bench/guard)
	go run ./test/bench -iserctl $(BIN)/iserctl -loadgen $(BIN)/loadgen -bdevperf '$(BDEVPERF)' $(BENCH)

loadgen: host-packages
	@test/install $(BENCH_PACKAGES)
	blkio=$$(test/lab/libblkio) && CGO_CFLAGS="-O2 -I$$blkio/include" CGO_LDFLAGS="-L$$blkio/lib -Wl,-rpath,$$blkio/lib" \
		go build -tags libiscsi,blkio -o $(BIN)/loadgen ./test/bench/loadgen

bench-guest: build guest-tools
	go test -c -tags guest -o bin/bench-guest ./test/bench
	test/lab/boot test/bench/guest

clean:
	rm -rf bin dist

# With two jobs, nfpm compiles while apt waits for the network.
host-tools: host-packages nfpm

host-packages:
	@test/install $(HOST_PACKAGES)

nfpm:
	@packaging/nfpm --version >/dev/null

guest-tools: host-tools
	@test/install $(GUEST_PACKAGES)
	@test/lab/unpack $(GUEST_UNPACKED)
	@test/lab/prepare 6.12 >/dev/null
	@test/lab/prepare 7 >/dev/null

# conda-forge's build saves minutes of compiling.
$(GOLANGCI):
	{ command -v micromamba && micromamba create -qy -p "$(dir $(@D))" -c conda-forge golangci-lint=$(GOLANGCI_VERSION); } >/dev/null || \
		CGO_ENABLED=0 GOBIN="$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)
