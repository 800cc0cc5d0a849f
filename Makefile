TOOLS ?= $(CURDIR)/.tools
export PATH := $(TOOLS):$(PATH)

.PHONY: build demo test lint generate check-generated bench torture torture-mutants bubblewrap clean

build:
	CGO_ENABLED=0 go build -trimpath -o bin/ ./cmd/...

demo: build bubblewrap
	bin/authority demo

# The race detector needs a C compiler. -count=1, because Go's cache of results
# cannot see that the programs in bin changed.
test: build bubblewrap
	@packaging/ensure.sh gcc gcc
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 AUTHORITY_TEST_BIN=$(CURDIR)/bin go test -race -count=1 ./...

bubblewrap:
	@packaging/ensure.sh bwrap bubblewrap

lint: $(TOOLS)/golangci-lint $(TOOLS)/buf
	buf lint && buf format --diff --exit-code
	golangci-lint run ./...

generate: $(TOOLS)/buf $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-grpc
	buf generate
	go test ./internal/dev/manual -count=1 -run TestTheReference -update

check-generated: generate
	@test -z "$$(git status --porcelain proto docs/reference)" || \
		{ git status --short proto docs/reference; echo "run make generate and commit the result"; exit 1; }

# BENCHFLAGS=-scale=10 tries ten times the groups, tasks, cars and journal files.
bench: build bubblewrap
	cd internal/dev/bench && AUTHORITY_TEST_BIN=$(CURDIR)/bin go test -run '^$$' -bench . -benchtime 3s -timeout 1h $(BENCHFLAGS)

torture: torture-mutants

torture-mutants: bubblewrap
	cd internal/dev/torture/mutants && go test -tags mutants -long -timeout 3h

clean:
	rm -rf bin dist .tools

# The tools stay out of go.mod, so that they add nothing to the product's dependencies.
$(TOOLS)/buf:
	GOBIN=$(TOOLS) go install github.com/bufbuild/buf/cmd/buf@v1.75.0
$(TOOLS)/golangci-lint:
	GOBIN=$(TOOLS) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
$(TOOLS)/protoc-gen-go:
	GOBIN=$(TOOLS) go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
$(TOOLS)/protoc-gen-go-grpc:
	GOBIN=$(TOOLS) go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

include packaging/dist.mk examples/examples.mk internal/dev/torture/torture.mk internal/dev/torture/load/load.mk
