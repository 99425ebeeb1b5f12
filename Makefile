GOLANGCI_LINT_VERSION      := v2.15.0
BUF_VERSION                := v1.75.0
PROTOC_GEN_GO_VERSION      := v1.36.12
PROTOC_GEN_GO_GRPC_VERSION := v1.6.2

PREFIX    ?= /usr/local
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

COMMANDS := sluice sluice-plugin-services sluice-plugin-converters sluice-plugin-sinks
PACKAGES := $(addprefix ./cmd/,$(COMMANDS))
GO_BUILD  = CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION) -X github.com/sluice-gateway/sluice/sdk.Version=$(VERSION) $(STRIP)'
BROKER   := examples/broker.sh run

# Tools are kept outside go.mod, each version in a directory of its own.
CACHE              := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sluice
GOLANGCI_LINT      := $(CACHE)/tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
BUF                := $(CACHE)/tools/buf-$(BUF_VERSION)/buf
PROTOC_GEN_GO      := $(CACHE)/tools/protoc-gen-go-$(PROTOC_GEN_GO_VERSION)/protoc-gen-go
PROTOC_GEN_GO_GRPC := $(CACHE)/tools/protoc-gen-go-grpc-$(PROTOC_GEN_GO_GRPC_VERSION)/protoc-gen-go-grpc

NODE_MODULES := $(patsubst %/package.json,%/node_modules,\
	$(shell find host plugins sdk examples -name node_modules -prune -o -name package.json -print 2>/dev/null))

# Property tests draw the same cases each time; RAPID_SEED=0 draws new ones.
export RAPID_SEED ?= 1

.PHONY: build test run-tests chaos soak lint generate demo cluster bench dist install clean help

build: ## Build sluice and the standard plugins into bin/
	$(GO_BUILD) -o bin/ $(PACKAGES)

test: ## Run every test with the race detector, against a real broker; TEST="…" replaces ./...
	@.ci/with-tools $(MAKE) --no-print-directory run-tests

run-tests: $(NODE_MODULES)
	$(BROKER) go test -race -parallel 8 -timeout 30m $(or $(TEST),./...)

# These two start brokers of their own.
LONG_TEST := go test -tags long -count 1 -timeout 0 -v ./host/e2e

chaos: ## Run the fault runs, embedded and clustered; CHAOS="-seed 2 -faults 20 -messages 0" varies them
	$(LONG_TEST) -run TestChaos $(CHAOS)

soak: ## Check that memory, goroutines and file descriptors stay flat for 20 minutes; SOAK="-length 2m" is shorter
	$(LONG_TEST) -run TestSoak $(SOAK)

lint: build $(GOLANGCI_LINT) ## Run go vet and golangci-lint, and check that the component reference is current
	go vet ./...
	$(GOLANGCI_LINT) run
	@bin/sluice plugins --markdown | diff -u docs/components.md - || { echo "docs/components.md is stale: run make generate." >&2; exit 1; }

generate: $(BUF) $(PROTOC_GEN_GO) $(PROTOC_GEN_GO_GRPC) ## Rewrite the protocol's Go code and the component reference
	cd proto && PATH="$(dir $(PROTOC_GEN_GO)):$(dir $(PROTOC_GEN_GO_GRPC)):$$PATH" $(BUF) generate
	$(MAKE) build
	bin/sluice plugins --markdown >docs/components.md

demo: build ## Run a broker, a sample stream and Sluice, and show topics updating
	$(GO_BUILD) -o bin/demo-feed ./examples/demo
	@$(BROKER) examples/demo/run.sh

cluster: build ## Run a broker, a sample stream, three NATS servers and two hosts
	$(GO_BUILD) -o bin/demo-feed ./examples/demo
	go build -o bin/nats-server github.com/nats-io/nats-server/v2
	@$(BROKER) examples/cluster/run.sh

# Debian puts Mosquitto in /usr/sbin, which is not on a user's PATH.
bench: export SLUICE_MOSQUITTO ?= $(shell PATH="$$PATH:/usr/sbin:/opt/homebrew/sbin:/usr/local/sbin" command -v mosquitto)
bench: build $(filter examples/%,$(NODE_MODULES)) ## Run the benchmarks; BENCH="-help" lists the options, BENTO=FILE adds Bento
	$(GO_BUILD) -o bin/ ./cmd/sluice-bench
	@$(BROKER) bin/sluice-bench $(BENCH)

dist: STRIP := -s -w
dist: ## Build an archive for each of PLATFORMS, and their checksums, into dist/
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name=sluice-$(VERSION)-$$os-$$arch; \
		GOOS=$$os GOARCH=$$arch $(GO_BUILD) -o dist/$$name/ $(PACKAGES); \
		cp -R README.md CHANGELOG.md docs examples/deploy dist/$$name/; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz >SHA256SUMS

install: build ## Install sluice and the standard plugins into PREFIX/bin
	mkdir -p "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 $(addprefix bin/,$(COMMANDS)) "$(DESTDIR)$(PREFIX)/bin"

clean: ## Remove what was built or installed in the checkout
	rm -rf bin dist $(NODE_MODULES)

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "%-9s %s\n", $$1, $$2 }' Makefile

%/node_modules: %/package-lock.json
	cd $* && npm ci --no-audit --no-fund
	@touch $@

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(BUF):
	GOBIN=$(@D) go install github.com/bufbuild/buf/cmd/buf@$(BUF_VERSION)

$(PROTOC_GEN_GO):
	GOBIN=$(@D) go install google.golang.org/protobuf/cmd/protoc-gen-go@$(PROTOC_GEN_GO_VERSION)

$(PROTOC_GEN_GO_GRPC):
	GOBIN=$(@D) go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@$(PROTOC_GEN_GO_GRPC_VERSION)
