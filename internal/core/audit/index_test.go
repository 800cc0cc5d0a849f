package audit_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func hour(n int) time.Time { return time.Date(2026, 1, 1, n, 0, 0, 0, time.UTC) }

// writeHours writes a file for each list, with a record at each of its hours.
// Each record's action is its hour.
func writeHours(t *testing.T, dir *heldfs.Dir, lists ...[]int) {
	t.Helper()
	seq := 0
	for _, hours := range lists {
		name := fmt.Sprintf("events-%012d.jsonl", seq+1)
		var lines []byte
		for _, n := range hours {
			seq++
			at := hour(n).Format(time.RFC3339)
			body := fmt.Sprintf(`{"seq":%d,"time":%q,"kind":"tessie","action":"%d"`, seq, at, n)
			lines = fmt.Appendf(lines, "%s,\"hash\":\"%x\"}\n", body, sha256.Sum256([]byte(body)))
		}
		expect.OK(t, os.WriteFile(dir.Join(name), lines, 0o600))
	}
}

// indexedHours is writeHours in a new directory, whose log is then opened.
func indexedHours(t *testing.T, lists ...[]int) *heldfs.Dir {
	t.Helper()
	dir, log := open(t, audit.DefaultRetention)
	expect.OK(t, log.Close())
	writeHours(t, dir, lists...)
	log, err := audit.Open(dir, audit.DefaultRetention)
	expect.OK(t, err, log.Close())
	return dir
}

func TestTimesSelectRightlyHoweverTheClockWasSet(t *testing.T) {
	anyHour := rapid.IntRange(0, 12)
	expect.Property(t, func(r *rapid.T) {
		lists := rapid.SliceOfN(rapid.SliceOfN(anyHour, 1, 4), 1, 5).Draw(r, "files")
		since, until := anyHour.Draw(r, "since"), anyHour.Draw(r, "until")
		var want []string
		for _, n := range slices.Concat(lists...) {
			if since <= n && n < until {
				want = append(want, strconv.Itoa(n))
			}
		}
		got := actions(t, indexedHours(t, lists...), audit.Filter{Since: hour(since), Until: hour(until)})
		if !slices.Equal(got, want) {
			r.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAFileOfOtherTimesIsNotOpened(t *testing.T) {
	dir, log := open(t, small)
	for range 20 {
		expect.OK(t, log.Intend(event("old")))
	}
	between := time.Now()
	expect.OK(t, log.Intend(event("new")), log.Close())
	paths := files(t, dir, "e*.jsonl")
	for _, path := range paths[:len(paths)-1] {
		expect.OK(t, os.Chmod(path, 0o644)) // a reader refuses such a file
	}
	expect.Equal(t, actions(t, dir, audit.Filter{Since: between}), []string{"new"})
	_, err := audit.Verify(dir)
	expect.Says(t, err, "mode is 0644")
}

func TestAStaleOrDamagedIndexHidesNothing(t *testing.T) {
	dir := indexedHours(t, []int{1, 2}, []int{3})
	writeHours(t, dir, []int{7, 2})
	expect.OK(t, os.Chtimes(files(t, dir, "events-*")[0], hour(0), hour(0)))
	expect.Equal(t, actions(t, dir, audit.Filter{Since: hour(3)}), []string{"7", "3"})

	expect.OK(t, os.WriteFile(dir.Join("log-index.json"), []byte(`{"events-000000000001.jsonl":{`), 0o600))
	expect.Equal(t, actions(t, dir, audit.Filter{Since: hour(3)}), []string{"7", "3"})
}

func TestDamageCannotHideARecordFromAFilter(t *testing.T) {
	for old, filter := range map[string]audit.Filter{
		`"a"`: {Group: "a"}, `"tessie"`: {Kind: audit.KindTessie}, `"time":"`: {Since: hour(0)},
	} {
		dir, log := open(t, audit.DefaultRetention)
		expect.OK(t, log.Record(event("unlock")), log.Close())
		rewrite(t, files(t, dir, "events-*")[0], func(l [][]byte) [][]byte {
			return [][]byte{bytes.Replace(l[0], []byte(old), []byte(`"x"`), 1)}
		})
		expect.Says(t, audit.NewReader(dir, filter).Read(func(*audit.Record) error { return nil }), "line 1")
	}
}

func TestAGroupIsFoundWhateverItsName(t *testing.T) {
	dir, log := open(t, audit.DefaultRetention)
	names := []string{"a", "ab", `a","jid":"`, "Zoë\u202e<\n"}
	for _, name := range names {
		expect.OK(t, log.Record(audit.Event{Kind: audit.KindRequest, Action: name, Group: name}))
	}
	expect.OK(t, log.Close())
	for _, name := range names {
		expect.Equal(t, actions(t, dir, audit.Filter{Group: name}), []string{name})
	}
}
