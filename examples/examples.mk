# The TypeScript example needs Node 20 or later and npm, so make test leaves it out.
.PHONY: test-examples

test-examples: bubblewrap
	cd examples/typescript && npm ci --ignore-scripts --no-audit --no-fund && npm run build
	go test -count=1 -tags node ./examples
