include versions.mk

PREFIX ?= /usr/local
BIN ?= bin
DIST ?= dist
ARCHES ?= amd64 arm64
PLUGIN_SYSTEMS ?= linux darwin
# The krew manifest names the plugin's archives below this URL.
RELEASE_URL ?= .
VERSION ?= $(shell sed -n 's/^version: &version //p' deploy/helm/gracebridge/Chart.yaml)
CACHE := $(or $(GRACEBRIDGE_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gracebridge)
# gRPC's debug pages use html/template, which stops the linker from dropping unused methods.
# Without them, the program is a fifth smaller, and less of it stays in memory.
GO_BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false -tags grpcnotrace -ldflags '-s -X main.version=$(VERSION)'
NODE_PROGRAMS := ./cmd/gracebridge ./cmd/gracebridge-runc
GOLANGCI_LINT := $(CACHE)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
NFPM := $(CACHE)/nfpm-$(NFPM_VERSION)/nfpm
CYCLONEDX := $(CACHE)/cyclonedx-gomod-$(CYCLONEDX_VERSION)/cyclonedx-gomod
PROMTOOL := $(or $(shell command -v promtool),$(CACHE)/prometheus/usr/bin/promtool)
# RUN picks scenarios, as in: make e2e RUN=TestScoreboard. SHORT=1 leaves out the long ones.
E2E := go test -tags e2e -count=1 -timeout 5h -parallel 100 -v ./integration

.PHONY: build plugin install dist dist-twice image test test-cluster lint alerts demo e2e e2e-rest conformance bench demo-node demo-cluster node-tools clean help

build: ## Build the node's programs into bin/
	$(GO_BUILD) -o $(BIN)/ $(NODE_PROGRAMS)
	ln -sf gracebridge-runc $(BIN)/gracebridge-crun

plugin: ## Build the kubectl plugin, and its completion script, into bin/
	$(GO_BUILD) -o $(BIN)/ ./cmd/kubectl-gracebridge
	cp deploy/package/kubectl_complete-gracebridge $(BIN)/

install: build ## Copy the programs to PREFIX/bin; this does not touch the node's services
	install -D -t $(DESTDIR)$(PREFIX)/bin $(BIN)/gracebridge $(BIN)/gracebridge-runc
	ln -sf gracebridge-runc $(DESTDIR)$(PREFIX)/bin/gracebridge-crun

dist: image $(NFPM) $(CYCLONEDX) ## Make a release in dist/: archives, packages, the image, the chart, SBOMs and checksums
	DIST=$(DIST) ARCHES='$(ARCHES)' PLUGIN_SYSTEMS='$(PLUGIN_SYSTEMS)' RELEASE_URL='$(RELEASE_URL)' VERSION=$(VERSION) \
		NFPM=$(NFPM) CYCLONEDX=$(CYCLONEDX) deploy/package/dist.sh

dist-twice: ## Check that two clones of the latest commit build the same release
	deploy/package/twice.sh

image: ## Make the Helm chart's image for every architecture, as one OCI archive in dist/
	DIST=$(DIST) ARCHES='$(ARCHES)' VERSION=$(VERSION) deploy/package/image.sh

test: ## Run the tests that need no root, with the race detector
	go test -race -count=1 ./...

test-cluster: ## Run the drain, the plugin and the chart against a real API server and controllers, and notices against Amazon's mock
	go test -tags e2e -count=1 -parallel 100 -run '^Test(WithARealControlPlane|FindingAPeer|ANodesCredentials|AmazonsOwnMock)' -p 1 ./internal/node/drain ./internal/node/notice
	go test -tags e2e -count=1 -p 1 -parallel 4 -timeout 30m ./cmd/kubectl-gracebridge ./deploy

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	go vet -tags e2e,manual ./...
	GOOS=darwin go vet ./cmd/kubectl-gracebridge
	$(GOLANGCI_LINT) run

alerts: $(PROMTOOL) ## Check and test the alert rules with promtool
	$(PROMTOOL) check rules deploy/prometheus/alerts.yaml
	$(PROMTOOL) test rules deploy/prometheus/alerts_test.yaml

demo: build ## Show what the proxy does, in front of a stand-in runtime
	go run ./integration/demo $(BIN)/gracebridge

e2e: node-tools ## Run the scenarios on a real node in QEMU
	$(E2E) -run '$(RUN)' $(if $(SHORT),-short)

e2e-rest: node-tools ## Run the scenarios that have not yet passed on this product code
	integration/rest.sh $(CACHE) $(E2E)

conformance: node-tools ## Run critest on the node: directly, through the proxy, and with NRI
	$(E2E) -run '^TestConformance$$' -conformance

bench: node-tools ## Measure speed and memory beside the peers; BENCH picks some
	go test -tags e2e -timeout 3h -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -p 1 ./integration ./internal/node/drain ./internal/node/bridge ./cmd/kubectl-gracebridge

demo-node: node-tools ## Power off a stock node and bridged ones, and print the scoreboard
	$(E2E) -run '^TestScoreboard$$'

demo-cluster: node-tools ## Power off one node of two in several ways, and print the cluster's scoreboard
	$(E2E) -run '^TestClusterScoreboard$$'

node-tools:
	integration/node/install-tools.sh

$(GOLANGCI_LINT):
	GOBIN=$(@D) CGO_ENABLED=0 go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(NFPM):
	GOBIN=$(@D) CGO_ENABLED=0 go install -trimpath github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

$(CYCLONEDX):
	GOBIN=$(@D) CGO_ENABLED=0 go install -trimpath github.com/CycloneDX/cyclonedx-gomod/cmd/cyclonedx-gomod@$(CYCLONEDX_VERSION)

# Unpacked and not installed, since the package would start a server.
$(CACHE)/prometheus/usr/bin/promtool:
	mkdir -p $(CACHE)/prometheus
	cd $(CACHE)/prometheus && (apt-get update -q || true) && apt-get download prometheus && dpkg -x prometheus_*.deb . && rm prometheus_*.deb

clean: ## Remove what was built in the checkout
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' Makefile
