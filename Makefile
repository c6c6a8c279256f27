# docs/contributing.md describes these targets.

GOLANGCI_VERSION := 2.12.2
CACHE := $(or $(LAB_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/iserctl)
GOLANGCI := $(CACHE)/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint

# Debian's names. The race detector needs gcc, and lint reads the benchmark that links ISA-L.
HOST_PACKAGES := gcc libc6-dev libisal-dev libibverbs-dev librdmacm-dev fio libnbd-bin nbdkit qemu-utils \
	qemu-block-extra qemu-user libiscsi-bin sg3-utils tgt tshark
GUEST_PACKAGES := qemu-system-x86 busybox-static cpio kmod xz-utils libelf1 iproute2 \
	ibverbs-providers ibverbs-utils librdmacm1 e2fsprogs

# For example: make test-guest RUN=Ext4 PKG=./test/guest V=1
PKG := ./...
export RUN
# Property tests are repeatable. 0 picks a new seed each time.
export RAPID_SEED ?= 1
run-tests = go run ./test/run -run "$$RUN" $(if $(V),-v)

.PHONY: build demo lint test test-unit test-e2e test-guest soak fuzz bench bench-guest clean host-tools guest-tools

build:
	go build -o bin/iserctl ./cmd/iserctl

demo: export CGO_ENABLED := 0
demo: build
	bin/iserctl demo

lint: $(GOLANGCI) host-tools
	@files=$$("$$(go env GOROOT)/bin/gofmt" -l .) && [ -z "$$files" ] || { echo "gofmt would change:" $$files; exit 1; }
	go vet -tags guest,isal ./...
	CGO_ENABLED=0 GOARCH=arm64 go build ./...
	"$(GOLANGCI)" run --allow-serial-runners ./...

test: lint guest-tools
	$(run-tests) $(PKG)

test-unit: host-tools
	$(run-tests) -on host $$(go list $(PKG) | grep -v /test/e2e)

test-e2e: host-tools
	$(run-tests) -on host ./test/e2e

test-guest: guest-tools
	$(run-tests) -on guest $(PKG)

SEED := 0
SOAK := 10m
soak:
	go test -v -count=1 -timeout 0 ./test/fault -run NoFault -seed $(SEED) -soak $(SOAK)

# FUZZTIME is for each fuzzer. For example: make fuzz PKG=./iscsi/... FUZZTIME=10s
FUZZTIME := 5m
fuzz:
	test/fuzz $(FUZZTIME) $(PKG)

# For example: make bench BENCH='-rounds 3 -loads read-4k-32'
bench: build host-tools
	go run -tags isal ./test/bench/guard
	go run ./test/bench -iserctl bin/iserctl $(BENCH)

bench-guest: build guest-tools
	go test -c -tags guest -o bin/bench-guest ./test/bench
	test/lab/boot test/bench/guest

clean:
	rm -rf bin

host-tools:
	@test/install $(HOST_PACKAGES)
	@packaging/nfpm --version >/dev/null

guest-tools: host-tools
	@test/install $(GUEST_PACKAGES)
	@test/lab/prepare >/dev/null

# conda-forge's build saves minutes of compiling.
$(GOLANGCI):
	{ command -v micromamba && micromamba create -qy -p "$(dir $(@D))" -c conda-forge golangci-lint=$(GOLANGCI_VERSION); } >/dev/null || \
		CGO_ENABLED=0 GOBIN="$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)
