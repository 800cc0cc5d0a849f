package journal_test

import (
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// The digests are stored for good. These come from JavaScript's JSON.stringify.
func TestDigestsNeverChange(t *testing.T) {
	for _, c := range []struct {
		action, binding string
		args            map[string]string
	}{
		{"share", "35d77ce5ee6dcc8767a081f1a9445c45fe4a1fc491d63cc5b3abc47fd39d7b2b",
			map[string]string{"value": "<Café & \"Co\">\u2028x", "wait_for_completion": "true", "max_attempts": "3", "locale": "en-US"}},
		{"set_drive_tag", "8ea93306946a45b7f26f680b15b5e0128b3ae5244a47ab6336418dcc92217825", map[string]string{"tag": "Work", "drives": "1,2"}},
	} {
		call, err := operation.Find(c.action).Call("5YJ3E1EA7KF000001", c.args)
		expect.OK(t, err)
		key, err := journal.KeyOf("tg:-1001", "0123456789abcdef0123456789abcdef", call, "Zoë:"+c.action)
		expect.OK(t, err)
		expect.Equal(t, key, journal.Key{ID: "fb19c756f6bcaadd32c59f915000a1db8fdb2862cf6214842aaf24d3f2dbe23b", Binding: c.binding})
	}
}

var (
	key      = journal.Key{ID: strings.Repeat("1", 64), Binding: strings.Repeat("b", 64)}
	name     = "command-" + key.ID + ".json"
	intent   = `{"schema_version":1,"binding":"` + key.Binding + `","outcome":"uncertain"}`
	complete = strings.Replace(intent, `"uncertain"`,
		`"complete","reply":{"schema_version":1,"status":200,"data":{"result":true},"dispatched_at_epoch":1700000000.25}`, 1)
)

func store(t *testing.T) *heldfs.Dir {
	t.Helper()
	dir, err := heldfs.Open(t.TempDir())
	expect.OK(t, err)
	t.Cleanup(dir.Close)
	return dir
}

func holds(t *testing.T, dir *heldfs.Dir, want string) {
	t.Helper()
	saved, _, err := dir.Read(name, heldfs.Rule{MaxBytes: 1000, Private: true})
	expect.OK(t, err)
	expect.Equal(t, string(saved), want)
}

func TestTheFilesHaveExactlyTheirFormat(t *testing.T) {
	dir := store(t)
	expect.OK(t, journal.In(dir).Intend(key))
	holds(t, dir, intent)
	expect.OK(t, journal.In(dir).Complete(key, journal.Receipt{Status: 200, Accepted: true, DispatchedAt: 1700000000.25}))
	holds(t, dir, complete)
}

func spoilt() map[string]refusal.Code {
	files := map[string]refusal.Code{
		"": refusal.Uncertain, "null": refusal.Uncertain, intent: refusal.Uncertain, complete[:100]: refusal.Uncertain,
		strings.Replace(intent, "uncertain", "complete", 1): refusal.Uncertain,
		strings.Replace(complete, "bb", "aa", 1):            refusal.BindingMismatch,
		strings.Replace(complete, ":1,", ":2,", 1):          refusal.JournalVersion,
		`{"schema_version":0,"other":true}`:                 refusal.JournalVersion,
	}
	for old, changed := range map[string]string{
		`"complete"`: `"uncertain"`, `"outcome"`: `"extra":1,"outcome"`, `"binding"`: `"Binding"`, "bb": "BB",
		`1,"status"`: `2,"status"`, "200": "503", ":200": ":600", "true": "null", "true}": `true,"woke":true}`, `{"result":true}`: "null",
		"1700000000.25": "-1", ".25": "e999", `,"dispatched_at_epoch":1700000000.25`: "", `200,"data":{"result":true}`: "503",
	} {
		files[strings.Replace(complete, old, changed, 1)] = refusal.Uncertain
	}
	return files
}

func TestAnythingButAWholeMatchingReceiptIsKeptAndRefused(t *testing.T) {
	for saved, want := range spoilt() {
		dir := store(t)
		expect.OK(t, os.WriteFile(dir.Join(name), []byte(saved), 0o600))
		if _, err := journal.In(dir).Lookup(key); refusal.CodeOf(err) != want {
			t.Errorf("%s: want %s, got %v", saved, want, err)
		}
		expect.Refused(t, journal.In(dir).Intend(key), refusal.Uncertain)
		holds(t, dir, saved)
	}
}

func TestAnUnsafeFileIsNeitherAReceiptNorAbsence(t *testing.T) {
	for _, plant := range []func(path string) error{
		func(path string) error { return os.Symlink("nowhere", path) },
		func(path string) error { return os.WriteFile(path, []byte(complete), 0o400) },
	} {
		dir := store(t)
		expect.OK(t, plant(dir.Join(name)))
		_, err := journal.In(dir).Lookup(key)
		expect.Refused(t, err, refusal.Uncertain)
	}
}

func TestTheJournalFollowsItsModel(t *testing.T) {
	keys := rapid.Custom(func(r *rapid.T) journal.Key {
		digest := func() string { return strings.Repeat(rapid.SampledFrom([]string{"a", "b", "c"}).Draw(r, "digit"), 64) }
		return journal.Key{ID: digest(), Binding: digest()}
	})
	expect.Property(t, func(r *rapid.T) {
		j, model := journal.In(store(t)), map[string]journal.Entry{}
		r.Repeat(map[string]func(*rapid.T){
			"control": func(r *rapid.T) {
				key := keys.Draw(r, "key")
				_, taken := model[key.ID]
				if err := j.Intend(key); (err != nil) != taken {
					r.Fatalf("taken %v, yet %v", taken, err)
				} else if taken {
					return
				}
				entry := journal.Entry{Binding: key.Binding}
				if crashed := rapid.Bool().Draw(r, "crashed"); !crashed {
					status := rapid.IntRange(100, 599).Draw(r, "status")
					entry.Receipt = &journal.Receipt{Status: status, Accepted: status == 200, DispatchedAt: rapid.Float64Range(0, 4e9).Draw(r, "at")}
					expect.OK(t, j.Complete(key, *entry.Receipt))
				}
				model[key.ID] = entry
			},
			"lookup": func(r *rapid.T) {
				key := keys.Draw(r, "key")
				got, err := j.Lookup(key)
				switch entry, taken := model[key.ID]; {
				case taken && entry.Binding != key.Binding:
					expect.Refused(t, err, refusal.BindingMismatch)
				case taken && entry.Receipt == nil:
					expect.Refused(t, err, refusal.Uncertain)
				default:
					expect.OK(t, err)
					expect.Equal(t, got, entry.Receipt)
				}
			},
		})
	})
}

func FuzzJournal(f *testing.F) {
	f.Add([]byte(complete))
	for saved := range spoilt() {
		f.Add([]byte(saved))
	}
	f.Fuzz(func(t *testing.T, saved []byte) {
		entry, err := journal.Parse(saved)
		if code := refusal.CodeOf(err); code == refusal.Uncertain || code == refusal.JournalVersion {
			return
		}
		expect.OK(t, err)
		if r := entry.Receipt; !operation.IsHex(entry.Binding, 64) ||
			r != nil && (r.Status < 100 || r.Status > 599 || r.DispatchedAt < 0 || r.Accepted && r.Status/100 != 2) {
			t.Fatalf("accepted %s", saved)
		}
	})
}
