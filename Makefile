GOLANGCI_LINT_VERSION := v2.12.2
# The linter on PATH if there is one, or else the pinned one, built on first use.
PINNED_LINTER := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
GOLANGCI_LINT ?= $(if $(shell command -v golangci-lint),golangci-lint,$(CURDIR)/$(PINNED_LINTER))

MODULES := . $(patsubst %/go.mod,%,$(wildcard test/*/go.mod))
KUBECTLS := bin/kubectl bin/kubectl-1.23
COMPAT_KUBECTLS := $(KUBECTLS) bin/kubectl-1.27.1
PACKAGES = $(filter-out %/test/compat %/test/install,$(shell go list ./...))

RACE_E2E := Deletion|Garbage|Quota|Limit|Totals|Unreadable|Watch|Model|Mount|Tree|Move|Rotate|Action|Catalogue|Migration|Canary|Issuer|Kept

# What dist builds, and where: make dist PLATFORMS=linux/arm64 VERSION=v1.2.3
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
DIST ?= dist
DIST_FILES := LICENSE README.md SECURITY.md CONTRIBUTING.md docs config/examples config/deploy
SHA256SUM := $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

# What test-compat takes from conda-forge. Set KUBE_APISERVER, ETCD, HELM or NODE to use a program of your own.
KUBE_APISERVER_VERSION := 1.34.3
ETCD_VERSION := 3.4.16
HELM_VERSION := 3.19.0
NODE_VERSION := 24.16.0
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/warren
CONDA_APISERVER := $(CACHE)/kubernetes-server-$(KUBE_APISERVER_VERSION)/bin/kube-apiserver
CONDA_ETCD := $(CACHE)/etcd-$(ETCD_VERSION)/bin/etcd
CONDA_HELM := $(CACHE)/kubernetes-helm-$(HELM_VERSION)/bin/helm
CONDA_NODE := $(CACHE)/nodejs-$(NODE_VERSION)/bin/node
CONDA_PROGRAMS := $(CONDA_APISERVER) $(CONDA_ETCD) $(CONDA_HELM) $(CONDA_NODE)
KUBE_APISERVER ?= $(CONDA_APISERVER)
ETCD ?= $(CONDA_ETCD)
HELM ?= $(CONDA_HELM)
NODE ?= $(CONDA_NODE)
MICROMAMBA ?= micromamba

# The directory of PostgreSQL's programs, and a PgBouncer, without which one test is skipped.
POSTGRES ?= $(or $(lastword $(wildcard /usr/lib/postgresql/*/bin)),$(dir $(realpath $(shell command -v initdb))))
PGBOUNCER ?= $(or $(wildcard /usr/sbin/pgbouncer),pgbouncer)
WITH_POSTGRES = WARREN_TEST_PGBOUNCER="$(PGBOUNCER)" WARREN_TEST_POSTGRES="$(abspath $(or $(POSTGRES),\
	$(error PostgreSQL is missing. Install it, or name the directory of initdb: make $@ POSTGRES=<path>)))"

KCP_PLUGINS := bin/kcp-plugins/kubectl-kcp
CONTROLLERS := bin/databases bin/initializer
NODE_MODULES := test/javascript/node_modules/.package-lock.json

.PHONY: build generate dist run test test-race test-race-core fuzz test-postgres test-compat test-conformance test-faults test-faults-postgres test-install bench lint demo

build:
	go build -o bin/warren ./cmd/warren

# Run after adding a kind or a flag, or changing a type in package kcpapi.
generate:
	go generate ./...
	go test ./cmd/warren -run TestTheFlagReferenceIsCurrent -update

# An archive for each platform. Without cgo the program needs no C library, and cross-compiles.
dist:
	mkdir -p "$(DIST)" && rm -rf "$(DIST)"/warren_* "$(DIST)/SHA256SUMS"
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name=warren_$(VERSION)_$${os}_$$arch; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -ldflags='-s -w -X main.release=$(VERSION)' -o "$(DIST)/$$name/warren" ./cmd/warren; \
		tar -cf - $(DIST_FILES) | tar -xf - -C "$(DIST)/$$name"; \
		tar -czf "$(DIST)/$$name.tar.gz" -C "$(DIST)" $$name; \
		rm -r "$(DIST)/$$name"; \
	done
	cd "$(DIST)" && $(SHA256SUM) warren_*.tar.gz >SHA256SUMS

# Flags go in ARGS: make run ARGS=--secure-port=8443
run: build
	bin/warren start $(ARGS)

# Results are not cached, because the go command cannot see into the programs that tests run.
test: build $(KUBECTLS)
	go test -count=1 -timeout=20m $(PACKAGES)

# Each test, or package of tests, starts its own server in a temporary directory.
test-postgres: build $(KUBECTLS)
	$(WITH_POSTGRES) go test -count=1 -race ./tenancy/storage/postgres
	$(WITH_POSTGRES) go test -count=1 -run PostgreSQL ./test/faults
	$(WITH_POSTGRES) go test -count=1 -timeout=20m ./test/e2e

test-race: build $(KUBECTLS)
	go test -count=1 -race -timeout=30m $(PACKAGES)

# The packages with concurrent code, and the tests that drive a whole server from many goroutines.
test-race-core:
	go test -count=1 -race -timeout=30m ./tenancy/... ./server/... ./openapi/...
	go test -count=1 -race -timeout=30m -run '$(RACE_E2E)' ./test/e2e

# Each target in turn, for this long: make fuzz FUZZTIME=10m
FUZZTIME ?= 30s
fuzz:
	set -e; for file in $$(grep -rl --include='*_test.go' '^func Fuzz' .); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z]*\).*/\1/p' $$file); do \
			go test -run='^$$' -fuzz="^$$target\$$" -fuzztime=$(FUZZTIME) -fuzzminimizetime=20x $$(dirname $$file); \
		done; \
	done

test-compat: $(filter $(CONDA_PROGRAMS),$(KUBE_APISERVER) $(ETCD) $(HELM)) $(COMPAT_KUBECTLS) $(KCP_PLUGINS) $(CONTROLLERS) $(NODE_MODULES)
	$(foreach name,KUBE_APISERVER ETCD HELM NODE,$(name)="$(call program,$($(name)))") go test -count=1 ./test/compat
	go test -C test/clients -count=1 ./...

# Kubernetes' specs are large, and compile faster without optimisation. The linters share that build.
test-conformance lint: export GOFLAGS := $(shell go env GOFLAGS) '-gcflags=k8s.io/kubernetes/...=-N -l -dwarf=false'
test-conformance: bin/kubectl
	go test -C test/conformance -count=1 -timeout=30m -parallel=8 -vet=off -ldflags='-s -w' $(ARGS) .

# Tests run in their own directory, so a path must be absolute. A bare name is looked up in PATH.
program = $(if $(findstring /,$(1)),$(abspath $(1)),$(1))

$(CONDA_APISERVER): PACKAGE := kubernetes-server=$(KUBE_APISERVER_VERSION)
$(CONDA_ETCD): PACKAGE := etcd=$(ETCD_VERSION)
$(CONDA_HELM): PACKAGE := kubernetes-helm=$(HELM_VERSION)
$(CONDA_NODE): PACKAGE := nodejs=$(NODE_VERSION)
$(CONDA_PROGRAMS):
	@command -v $(MICROMAMBA) >/dev/null || { echo "Cannot install $(@F) from conda-forge, because $(MICROMAMBA) is missing." \
		"Install micromamba, or name programs of your own: make test-compat KUBE_APISERVER=<path> ETCD=<path> HELM=<path> NODE=<path>" >&2; exit 1; }
	$(MICROMAMBA) create -q -y -p "$(@D:/bin=)" -c conda-forge $(PACKAGE)

# npm is a script that lies beside node, and looks for it in PATH.
$(NODE_MODULES): test/javascript/package-lock.json | $(filter $(CONDA_NODE),$(NODE))
	PATH="$$(dirname "$$(command -v "$(call program,$(NODE))")"):$$PATH" npm ci --prefix test/javascript --ignore-scripts --no-audit --no-fund

$(KCP_PLUGINS): $(addprefix test/kcp-plugins/,go.mod go.sum kubectl-kcp/main.go)
	go build -C test/kcp-plugins -ldflags=-s -o ../../$(@D)/ tool ./kubectl-kcp
	@touch $@

.PHONY: $(CONTROLLERS)
$(CONTROLLERS):
	go build -C test/clients -ldflags=-s -o ../../$@ ./$(@F)

test-faults: build
	go test -count=1 -timeout=60m -v -run KeepTheGuarantees\|KeepsTheGuarantees ./test/faults -faults=1000

test-faults-postgres: build
	$(WITH_POSTGRES) go test -count=1 -timeout=60m -v -run PostgreSQLHoldsTheGuarantees ./test/faults -faults=300

# Installs warren outside the checkout, with go install and from this platform's archive, and uses it.
test-install: bin/kubectl
	go test -count=1 -timeout=60m ./test/install

# Flags go in ARGS: make bench ARGS='-only=requests -divisor=10'
# BASELINE is the commit whose cost of requests is compared, and may be empty.
BASELINE ?= 7bd068f
BASELINE_PROGRAM = $(if $(BASELINE),bin/baseline-$(BASELINE)/warren)
bench: build bin/etcd $(BASELINE_PROGRAM) $(filter $(CONDA_APISERVER),$(KUBE_APISERVER))
	go run ./test/bench -kube-apiserver="$(KUBE_APISERVER)" -baseline="$(BASELINE_PROGRAM)" -postgres="$(POSTGRES)" $(ARGS)

# It is built once for each name, so give a hash or a tag, not a branch.
bin/baseline-%/warren:
	set -e; source=$$(mktemp -d); trap 'rm -rf "$$source"' EXIT; \
		git archive -o "$$source/source.tar" $*; tar -xf "$$source/source.tar" -C "$$source"; \
		go build -C "$$source" -o "$(CURDIR)/$@" ./cmd/warren

# The peer gets the etcd that warren embeds. An older one would keep it from serving lists from its cache.
bin/etcd: go.mod
	go build -o $@ go.etcd.io/etcd/server/v3

# These two linters analyse every dependency, which for the specs is all of Kubernetes. go vet has done that once already.
SHALLOW := --disable=govet,staticcheck
# The linter's cache holds absolute paths. Shared with a checkout that is gone, it reports what //nolint excuses.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint: $(if $(findstring $(PINNED_LINTER),$(GOLANGCI_LINT)),$(PINNED_LINTER))
	for module in $(MODULES); do (cd $$module && go vet ./... && "$(GOLANGCI_LINT)" run $$(test $$module != test/conformance || echo $(SHALLOW)) ./...) || exit; done

demo: build bin/kubectl
	config/examples/demo.sh bin/warren bin/kubectl

$(PINNED_LINTER):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

# kubectl learns its version from the linker. k8s.io/kubectl v0.X.Y is kubectl v1.X.Y.
kubectl_version = $(patsubst v0.%,v1.%,$(shell go list -C test/$* -m -f '{{.Version}}' k8s.io/kubectl))
kubectl_stamp = $(foreach package,k8s.io/client-go/pkg/version k8s.io/component-base/version,\
	-X $(package).gitVersion=$(1) -X $(package).gitMajor=1 -X $(package).gitMinor=$(word 2,$(subst ., ,$(1))))

$(COMPAT_KUBECTLS): bin/%: test/%/main.go test/%/go.mod test/%/go.sum
	go build -C test/$* -ldflags='-s $(call kubectl_stamp,$(kubectl_version))' -o ../../$@ .
