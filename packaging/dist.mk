# make dist: one archive for each platform, and their checksums, in dist/.
# It needs GNU tar (gtar on macOS), with which the same commit gives the same bytes.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)
GNU_TAR ?= $(shell command -v gtar || echo tar)

archives = $(PLATFORMS:%=host-authority-$(VERSION)-%.tar.gz)
release_build = CGO_ENABLED=0 go build -trimpath \
	-ldflags '-s -w -X github.com/host-authority/host-authority/internal/cli/command.version=$(VERSION)'

.PHONY: dist dist-shared

dist: $(PLATFORMS:%=dist-for-%)
	rm -r dist/stage
	cd dist && if command -v sha256sum >/dev/null; then sha256sum $(archives); else shasum -a 256 $(archives); fi >SHA256SUMS

# What every archive holds. The completions come from programs built for this machine.
dist-shared:
	rm -rf dist
	mkdir -p dist/stage/shared/completions dist/stage/shared/packaging
	cp -R LICENSE README.md SECURITY.md CHANGELOG.md docs examples proto dist/stage/shared/
	cp -R packaging/systemd packaging/launchd packaging/env.example dist/stage/shared/packaging/
	$(release_build) -o dist/stage/native/ ./cmd/...
	set -e; cd dist/stage; for program in authority ipc-bridge; do \
		native/$$program completion bash >shared/completions/$$program.bash; \
		native/$$program completion zsh >shared/completions/_$$program; \
		native/$$program completion fish >shared/completions/$$program.fish; \
	done

dist-for-%: name = host-authority-$(VERSION)-$*
dist-for-%: dist-shared
	cp -R dist/stage/shared dist/stage/$(name)
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) $(release_build) -o dist/stage/$(name)/bin/ ./cmd/...
	$(GNU_TAR) -C dist/stage -cf dist/$(name).tar --exclude=node_modules --exclude='*.pb.go' --sort=name --mtime=@$(SOURCE_DATE_EPOCH) \
		--owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX $(name)
	gzip -n dist/$(name).tar
