# The long forms of the leak search, the limits, the flood and the soak. They print their counts.
# PERCENT=10 runs a tenth of the flood, the journal and the soak.
LOAD = cd internal/dev/torture/load && go test -long -timeout 1h -percent $(or $(PERCENT),100)
FUZZTIME ?= 15s
# FUZZ=Email fuzzes only the targets whose names match.
FUZZ ?= .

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
	@status=0; \
	for found in $$(grep -roE --include='*_test.go' '^func Fuzz[[:alnum:]_]*' cmd internal | sed 's|/[^/]*:func |:|' | sort | grep -E ':.*$(FUZZ)'); do \
		package=$${found%:*} target=$${found#*:} result=ok; \
		said=$$(go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x $(FUZZFLAGS) ./$$package 2>&1) || \
			case $$said in \
			*'Failing input'* | *'seed corpus entry'*) result=FAIL ;; \
			*'context deadline exceeded'*) ;; \
			*) result=FAIL ;; \
			esac; \
		executions=$$(echo "$$said" | sed -n 's/.*execs: \([0-9]*\).*/\1/p' | tail -1); \
		case $$said in *'baseline coverage'*) ;; *) result=FAIL ;; esac; \
		[ $$result = ok ] || { echo "$$said"; status=1; }; \
		printf 'fuzz    %-4s %-24s %-24s %s executions\n' $$result $${package#internal/} $$target $${executions:-0}; \
	done; \
	exit $$status
