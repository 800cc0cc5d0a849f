package torture_test

import (
	"flag"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"text/tabwriter"

	"github.com/host-authority/host-authority/internal/dev/testbed"
)

var (
	long = flag.Bool("long", false, "run every case, not a sample, and print the counts")
	seed = flag.Uint64("seed", 1, "what the sample and the kills are drawn from")
)

func TestMain(m *testing.M) {
	// As under a hardened service unit, where a directory is not born with every mode it asks for.
	syscall.Umask(0o077)
	testbed.Main(m)
	if *long {
		totals.print()
	}
}

// random is the same for the same seed and test.
func random(t *testing.T) *rand.Rand {
	name := fnv.New64()
	name.Write([]byte(t.Name()))
	return rand.New(rand.NewPCG(*seed, name.Sum64()))
}

// tally is what the tests did: for each subject, a count of each thing.
type tally struct {
	mu     sync.Mutex
	counts map[[2]string]int
}

var totals = tally{counts: map[[2]string]int{}}

func (c *tally) add(subject, what string, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[[2]string{subject, what}] += n
}

func (c *tally) print() {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	for _, key := range slices.SortedFunc(maps.Keys(c.counts), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		fmt.Fprintf(table, "%s\t%s\t%d\n", key[0], key[1], c.counts[key])
	}
}
