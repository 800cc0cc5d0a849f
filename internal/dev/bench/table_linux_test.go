package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/testbed"
)

var scale = flag.Int("scale", 1, "multiply the groups, tasks, cars, rules, drives, events and journal files by this")

// roleVariable makes the test binary one of the processes that a floor needs.
const roleVariable = "AUTHORITY_BENCH_ROLE"

var roles = map[string]func(args []string) error{"echo": fileEcho, "simulator": serveSimulator}

func TestMain(m *testing.M) {
	if role := roles[os.Getenv(roleVariable)]; role != nil {
		fmt.Println(role(os.Args[1:]))
		os.Exit(1)
	}
	testbed.Main(m)
	if len(comparisons) > 0 {
		fmt.Print("\n| Path, in ms | Median | p99 | Floor | Floor's p99 | Ratio | With the call |\n|---|--:|--:|--:|--:|--:|--:|\n", comparisons)
	}
	if len(features) > 0 {
		fmt.Print("\n| Feature, median in ms | gRPC | Task file | Command | MCP | The authority's CPU |\n")
		fmt.Print("|---|--:|--:|--:|--:|--:|\n", features)
	}
	if len(figures) > 0 {
		fmt.Print("\n| Measure | Figure |\n|---|--:|\n", figures)
	}
}

// The rows of the three tables.
var comparisons, features, figures string

type samples []time.Duration

func (s *samples) time(work func()) {
	start := time.Now()
	work()
	*s = append(*s, time.Since(start))
}

func (s samples) ms(percentile int) float64 {
	slices.Sort(s)
	return s[len(s)*percentile/100].Seconds() * 1000
}

// compare times a path and its floor in short alternating rounds, so that both
// meet the same machine and neither is timed while the other tidies up.
func compare(b *testing.B, path string, ours func(), floor ...func()) {
	compareWithCall(b, path, ours, all(floor...), nil)
}

// compareWithCall is compare for a floor that leaves out what any call costs.
// It also gives the ratio to the floor with that added.
func compareWithCall(b *testing.B, path string, ours, floor, call func()) {
	const round = 50 * time.Millisecond
	var our, its, whole samples
	run := func(into *samples, work func()) {
		work()
		for start := time.Now(); time.Since(start) < round; {
			into.time(work)
		}
	}
	for b.Loop() {
		run(&our, ours)
		run(&its, floor)
		if call != nil {
			run(&whole, all(call, floor))
		}
	}
	ratio, withCall := our.ms(50)/its.ms(50), ""
	if call != nil {
		withCall = fmt.Sprintf("%.2f ", our.ms(50)/whole.ms(50))
	}
	b.ReportMetric(our.ms(50)*1e6, "ns/op")
	b.ReportMetric(ratio, "x-floor")
	comparisons += fmt.Sprintf("| %s | %.2f | %.2f | %.2f | %.2f | %.2f | %s|\n", path, our.ms(50), our.ms(99), its.ms(50), its.ms(99), ratio, withCall)
}

func all(parts ...func()) func() {
	return func() {
		for _, part := range parts {
			part()
		}
	}
}

func figure(measure, format string, args ...any) {
	figures += "| " + measure + " | " + fmt.Sprintf(format, args...) + " |\n"
}
