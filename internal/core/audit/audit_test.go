package audit_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

var small = audit.Retention{SegmentBytes: 1500, WholeSegments: 2, EffectBytes: 1 << 20}

func open(t *testing.T, retention audit.Retention) (*heldfs.Dir, *audit.Log) {
	t.Helper()
	dir, err := heldfs.Open(t.TempDir())
	expect.OK(t, err)
	t.Cleanup(dir.Close)
	log, err := audit.Open(dir, retention)
	expect.OK(t, err)
	return dir, log
}

func event(action string) audit.Event {
	return audit.Event{Kind: audit.KindTessie, Action: action, Group: "a"}
}

func actions(t *testing.T, dir *heldfs.Dir, filter audit.Filter) (found []string) {
	t.Helper()
	expect.OK(t, audit.NewReader(dir, filter).Read(func(r *audit.Record) error {
		found = append(found, r.Action)
		return nil
	}))
	return found
}

func files(t *testing.T, dir *heldfs.Dir, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(dir.Join(pattern))
	expect.OK(t, err)
	return paths
}

func rewrite(t *testing.T, path string, edit func(lines [][]byte) [][]byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	expect.OK(t, err, os.WriteFile(path, bytes.Join(edit(slices.Collect(bytes.Lines(data))), nil), 0o600))
}

func TestVerifyFindsEachKindOfTampering(t *testing.T) {
	for want, edit := range map[string]func([][]byte) [][]byte{
		"line 2: record 2 does not match its hash": func(l [][]byte) [][]byte {
			l[1] = bytes.Replace(l[1], []byte("unlock"), []byte("lock"), 1)
			return l
		},
		"an effect before record 3 is missing": func(l [][]byte) [][]byte { return slices.Delete(l, 1, 2) },
		"record 4 does not follow record 2":    func(l [][]byte) [][]byte { return slices.Delete(l, 2, 3) },
		"should begin with record 1":           func(l [][]byte) [][]byte { return l[1:] },
		"record 4 comes after record 4":        func(l [][]byte) [][]byte { return append(l, l[3]) },
		"line 5: it is not a record":           func(l [][]byte) [][]byte { return append(l, []byte("{}\n")) },
	} {
		dir, log := open(t, audit.DefaultRetention)
		expect.OK(t, log.Record(event("state")), log.Intend(event("unlock")), log.Record(event("state"), event("state")), log.Close())
		summary, err := audit.Verify(dir)
		expect.OK(t, err)
		expect.Equal(t, []int{summary.Records, summary.Effects}, []int{4, 1})
		rewrite(t, files(t, dir, "*")[0], edit)
		_, err = audit.Verify(dir)
		expect.Says(t, err, want)
	}
}

func TestAFloodPushesOutNoEffectAndStaysBounded(t *testing.T) {
	dir, log := open(t, small)
	for i := range 600 {
		if i%100 == 0 {
			expect.OK(t, log.Intend(event(strconv.Itoa(i))))
		}
		// Text that imitates an effect must not be kept as one.
		_ = log.Refuse(event("flood"), refusal.Denied.Errorf(`,"effect":true,`))
	}
	expect.Equal(t, actions(t, dir, audit.Filter{EffectsOnly: true}), []string{"0", "100", "200", "300", "400", "500"})
	summary, err := audit.Verify(dir)
	expect.OK(t, err, log.Close())
	if summary.Records > 20 || summary.Last != 606 || len(files(t, dir, "events-*")) != 2 {
		t.Fatalf("%+v in %v", summary, files(t, dir, "*"))
	}

	expect.OK(t, os.Remove(files(t, dir, "effects-*")[2]))
	_, err = audit.Verify(dir)
	expect.Says(t, err, "an effect before record")
}

func TestRunsUnderARuleAreBoundedAndPushOutNoControlOrOwnersChange(t *testing.T) {
	dir, log := open(t, audit.Retention{SegmentBytes: 1500, WholeSegments: 2, EffectBytes: 20_000, KeptBytes: 13_000})
	expect.OK(t, log.Intend(event("unlock"),
		audit.Event{Kind: audit.KindRule, Action: "grant", By: audit.ByOwner},
		audit.Event{Kind: audit.KindTask, Action: "cancel", By: audit.ByOwner}))
	for range 120 {
		// Text that imitates the owner must not be kept as theirs.
		expect.OK(t, log.Intend(audit.Event{Kind: audit.KindHarness, Action: "run", By: "rule 1", Args: []string{`,"by":"owner",`}}))
	}
	summary, err := audit.Verify(dir)
	expect.OK(t, err, log.Close())
	if summary.Records > 40 || len(files(t, dir, "effects-kept-*")) != 2 || len(files(t, dir, "effects-permanent-*")) != 1 {
		t.Fatalf("%+v in %v", summary, files(t, dir, "*"))
	}
	expect.Equal(t, actions(t, dir, audit.Filter{})[:4], []string{"unlock", "grant", "cancel", "run"})
}

func TestAFloodOfTaskChangesPushesOutNoOtherEffect(t *testing.T) {
	dir, log := open(t, audit.Retention{SegmentBytes: 1500, WholeSegments: 2, EffectBytes: 20_000, KeptBytes: 20_000})
	for i := range 120 {
		if i%40 == 0 {
			// Text that imitates a task must not be dropped as one.
			expect.OK(t, log.Intend(audit.Event{Kind: audit.KindHarness, Action: strconv.Itoa(i), Reason: `,"kind":"task",`}))
		}
		expect.OK(t, log.Record(audit.Event{Kind: []audit.Kind{audit.KindTask, audit.KindDispatch}[i%2], Effect: true}))
	}
	expect.Equal(t, actions(t, dir, audit.Filter{Kind: audit.KindHarness}), []string{"0", "40", "80"})
	summary, err := audit.Verify(dir)
	if expect.OK(t, err, log.Close()); summary.Records > 40 {
		t.Fatalf("%+v in %v", summary, files(t, dir, "*"))
	}

	// A name does not make room for a gap further on.
	middle := files(t, dir, "effects-0*")[1]
	rewrite(t, middle, func(l [][]byte) [][]byte { return l[:1] })
	expect.OK(t, os.Rename(middle, strings.Replace(middle, "effects-", "effects-kept-", 1)))
	_, err = audit.Verify(dir)
	expect.Says(t, err, "an effect before record")
}

func TestAnyHistoryVerifiesAndKeepsItsEffects(t *testing.T) {
	expect.Property(t, func(r *rapid.T) {
		dir, log := open(t, small)
		var effects []string
		for i, step := range rapid.SliceOfN(rapid.IntRange(0, 9), 0, 25).Draw(r, "steps") {
			e := event(strconv.Itoa(i))
			e.Reason, e.Effect = string(rapid.SliceOf(rapid.Byte()).Draw(r, "reason")), step < 3
			if e.Effect {
				effects = append(effects, e.Action)
			}
			err := log.Record(e)
			if step == 9 {
				expect.OK(t, err, log.Close())
				log, err = audit.Open(dir, small)
			}
			expect.OK(t, err)
		}
		_, err := audit.Verify(dir)
		expect.OK(t, err, log.Close())
		expect.Equal(t, actions(t, dir, audit.Filter{EffectsOnly: true}), effects)
	})
}

func TestAnUnfinishedLineIsDroppedOnRecord(t *testing.T) {
	dir, log := open(t, audit.DefaultRetention)
	expect.OK(t, log.Record(event("whole"), event("torn")), log.Close())
	rewrite(t, files(t, dir, "*")[0], func(l [][]byte) [][]byte { return [][]byte{l[0], l[1][:30]} })
	log, err := audit.Open(dir, audit.DefaultRetention)
	expect.OK(t, err, log.Close())
	expect.Equal(t, actions(t, dir, audit.Filter{}), []string{"whole", "recover"})
	_, err = audit.Verify(dir)
	expect.OK(t, err)
}

// A power cut can leave zeros in place of all that was written since the last sync.
func TestALongRunOfZerosIsTreatedLikeAShortOne(t *testing.T) {
	dir, log := open(t, audit.DefaultRetention)
	expect.OK(t, log.Record(event("before")), log.Close())
	path, zeros := files(t, dir, "*")[0], make([]byte, 3<<20)
	rewrite(t, path, func(l [][]byte) [][]byte { return [][]byte{l[0], zeros} })
	log, err := audit.Open(dir, audit.DefaultRetention)
	expect.OK(t, err)
	expect.OK(t, log.Record(event("after")), log.Close())
	expect.Equal(t, actions(t, dir, audit.Filter{}), []string{"before", "recover", "after"})

	rewrite(t, path, func(l [][]byte) [][]byte { return [][]byte{l[0], zeros, l[1], l[2]} })
	expect.Equal(t, actions(t, dir, audit.Filter{SkipDamaged: true}), []string{"before", "after"})
	_, err = audit.Verify(dir)
	expect.Says(t, err, "line 2: it is not a record")
}

func TestNoEffectIsRecordedInAFileThatWasTakenAway(t *testing.T) {
	dir, log := open(t, audit.DefaultRetention)
	defer log.Close()
	expect.OK(t, os.Remove(files(t, dir, "*")[0]))
	expect.Refused(t, log.Intend(event("unlock")), refusal.Storage)
	expect.Says(t, log.Record(event("state")), "restart the authority")
}

func TestHugeAndHostileTextStaysSmallAndInert(t *testing.T) {
	dir, log := open(t, audit.DefaultRetention)
	huge := strings.Repeat("\x1b\u202e\xff", 100_000)
	expect.OK(t, log.Record(audit.Event{Group: huge, Reason: huge, Stdout: huge, Args: slices.Repeat([]string{huge}, 100)}), log.Close())
	data, err := os.ReadFile(files(t, dir, "*")[0])
	expect.OK(t, err)
	if len(data) > 1<<20 || bytes.ContainsAny(data, "\x1b\u202e") {
		t.Fatalf("the line is %d bytes", len(data))
	}
	_, err = audit.Verify(dir)
	expect.OK(t, err)
}

func TestFilters(t *testing.T) {
	dir, log := open(t, audit.DefaultRetention)
	expect.OK(t, log.Record(event("early")))
	between := time.Now()
	expect.OK(t, log.Record(audit.Event{Kind: audit.KindTask, Action: "late", Group: "b"}), log.Close())
	for filter, want := range map[audit.Filter]string{
		{Group: "a"}: "early", {Kind: audit.KindTask}: "late", {Since: between}: "late", {Until: between}: "early",
	} {
		expect.Equal(t, actions(t, dir, filter), []string{want})
	}
}

func TestFollowGoesOnAcrossFiles(t *testing.T) {
	dir, log := open(t, small)
	defer log.Close()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	expect.OK(t, log.Intend(event("first")))
	var seen []uint64
	err := audit.NewReader(dir, audit.Filter{}).Follow(ctx, func(r *audit.Record) error {
		if seen = append(seen, r.Seq); r.Seq == 1 {
			for range 29 {
				expect.OK(t, log.Intend(event("more")))
			}
		} else if r.Seq == 30 {
			stop()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || len(seen) != 30 {
		t.Fatal(err, seen)
	}
}
