# The long forms of the leak search, the limits, the flood and the soak. They print their counts.
# PERCENT=10 runs a tenth of the flood, the journal and the soak.
LOAD = cd internal/dev/torture/load && go test -long -timeout 1h -percent $(or $(PERCENT),100)
FUZZTIME ?= 2m
# The envelope, request, policy, journal, registry, schedule and snapshot parsers.
FUZZED ?= wire/ipc wire/operation wire/schedule power/vehicle/policy power/vehicle/journal power/harness/registry agent/taskproof

.PHONY: torture-leaks torture-limits torture-soak torture-ratios fuzz

torture: torture-leaks torture-limits torture-soak torture-ratios

torture-leaks: bubblewrap
	$(LOAD) -run Leaks

torture-limits: bubblewrap
	$(LOAD) -run 'Limits|Flood'

torture-soak: bubblewrap
	$(LOAD) -run Soak

# Speeds are printed and never asserted. They need a quiet machine.
torture-ratios:
	$(LOAD) -run '^$$' -bench Flood -benchtime 1x
	$(LOAD) -run '^$$' -bench FullJournal -benchtime 1000x

# Go fuzzes one target at a time, and keeps an input that fails under its package's testdata.
# Now and then it reports the end of its own time as a failure, with no input.
fuzz:
	@for package in $(FUZZED); do \
		targets=$$(go test -list '^Fuzz' ./internal/$$package | grep '^Fuzz') || { echo "$$package has no fuzz target"; exit 1; }; \
		for target in $$targets; do \
			said=$$(go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x ./internal/$$package) || \
				case $$said in \
				*'Failing input'*) echo "$$said"; exit 1 ;; \
				*'context deadline exceeded'*) ;; \
				*) echo "$$said"; exit 1 ;; \
				esac; \
			executions=$$(echo "$$said" | sed -n 's/.*execs: \([0-9]*\).*/\1/p' | tail -1); \
			printf 'fuzz    %-18s %-18s %s executions\n' $$package $$target $${executions:-0}; \
		done; \
	done
