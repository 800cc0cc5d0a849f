package charge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func TestTheFilesAreTheContracts(t *testing.T) {
	r := newRaised(t)
	today, tomorrow := dayOf(r.Today(0)), dayOf(r.Today(24))
	path := func(prefix, parts string) string { return r.store.dir.Join(prefix + digest(parts) + ".json") }
	expect.Equal(t, r.files(), map[string]string{
		path("charge-state-", `["owner@chat.test","`+red+`","`+enrollmentID+`"]`): `{` +
			`"baseline_limit":80,"before":null,` +
			`"day":"` + tomorrow + `","enrollment_id":"` + enrollmentID + `","event_refs":[` +
			`{"id":"a-out","leg_key":"meeting_outbound:a"},{"id":"a-back","leg_key":"meeting_return:a"}],` +
			`"hold_reason":null,"home_timezone":"Asia/Tokyo","kind":"calendar_charge",` +
			`"last_end":` + fmt.Sprint(r.Today(39).UnixMilli()) +
			`,"leg_keys":["meeting_outbound:a","meeting_return:a"],` +
			`"managed_limit":90,"owner_chat":"owner@chat.test","pending":null,"phase":"active","schema_version":2,` +
			`"vin":"` + red + `"}`,
		path("charge-notice-", `["owner@chat.test","`+today+`"]`): `{"day":"` + today +
			`","home_timezone":"Asia/Tokyo",` +
			`"kind":"calendar_charge_notice","owner_chat":"owner@chat.test","phase":"submitted",` +
			`"plan_sha256":"` + digest(r.notices()[0]) + `","schema_version":2}`,
	})
	expect.Equal(t, fileName("", "<\u2028é\"", "b"), digest("[\"<\u2028é\\\"\",\"b\"]")+".json")
}

// heldRaise is a valid record as another host might write it.
const heldRaise = `{"schema_version": 2.0, "kind":"calendar_charge","owner_chat":"o","vin":"` + red + `",
"enrollment_id":"` + enrollmentID + `","day":"2027-02-28","home_timezone":"Asia/Tokyo","phase":"held",
"hold_reason":"unconfirmed","baseline_limit":80,"managed_limit":90,"leg_keys":["k"],
"event_refs":[{"id":"e","leg_key":"k"}],"last_end":1.5e12,
"pending":{"request_id":"` + enrollmentID + `","action":"raise","from_limit":80,"to_limit":90,"attempted_at":5,
"accepted_at":6},"before":{"day":"2027-02-27","phase":"idle","managed_limit":null,"leg_keys":[],"event_refs":[],
"last_end":0}}`

func TestARecordMustKeepEveryRule(t *testing.T) {
	name := fileName(statePrefix, "o", red, enrollmentID)
	_, err := decode[record](name, []byte(heldRaise), refusal.ChargeStateVersion)
	expect.OK(t, err)
	for _, change := range [][2]string{
		{`"schema_version": 2.0,`, ""}, {"2.0", `"2"`}, {"2.0", "null"}, {`"kind"`, `"extra":1,"kind"`},
		{`"kind"`, `"day":"2027-02-28","kind"`}, {"calendar_charge", "x"}, {`"o"`, `"p"`}, {"02-28", "02-29"},
		{"Asia/Tokyo", "Mars/Olympus"}, {`"held"`, `"active"`}, {`"held"`, `"idle"`}, {`"held"`, `"owner_override"`},
		{"unconfirmed", "uncertain"}, {"unconfirmed", "manual_limit_changed"}, {"unconfirmed", "no_evidence"},
		{`"unconfirmed"`, "null"}, {`"baseline_limit":80`, `"baseline_limit":49`},
		{`"baseline_limit":80`, `"baseline_limit":79`}, {`"managed_limit":90`, `"managed_limit":91`},
		{`"managed_limit":90`, `"managed_limit":null`}, {`["k"]`, "[]"}, {`["k"]`, `["k","k"]`}, {`["k"]`, `["j"]`},
		{`"id":"e"`, `"id":"e/"`}, {`"id":"e"`, `"id":"` + strings.Repeat("e", 513) + `"`}, {"1.5e12", "-1"},
		{"1.5e12", "null"}, {`"raise"`, `"restore"`}, {`"request_id":"0`, `"request_id":"G`},
		{`"accepted_at":6`, `"accepted_at":4`}, {`"accepted_at":6`, `"accepted_at":null`},
		{`"phase":"idle"`, `"phase":"held"`}, {`"phase":"idle"`, `"phase":"active"`},
		{`"leg_keys":[]`, `"leg_keys":null`}, {`"last_end":0`, `"last_end":0,"vin":"x"`},
	} {
		expect.Says(t, heldRaise, change[0])
		spoilt := strings.Replace(heldRaise, change[0], change[1], 1)
		_, err := decode[record](name, []byte(spoilt), refusal.ChargeStateVersion)
		if refusal.CodeOf(err) != refusal.Storage {
			t.Errorf("with %s for %s: %v", change[1], change[0], err)
		}
	}
}

func TestAFileThatCannotBeUsedHoldsEverything(t *testing.T) {
	old := `{"schema_version":2,"kind":"calendar_charge_notice","owner_chat":"owner@chat.test",
"home_timezone":"Asia/Tokyo","day":"2020-01-01","phase":"reserved","plan_sha256":"` + digest("") + `"}`
	oldName := fileName(noticePrefix, "owner@chat.test", "2020-01-01")
	stateName := fileName(statePrefix, "o", red, enrollmentID)
	ownName := fileName(statePrefix, "owner@chat.test", red, enrollmentID)
	inSeoul := strings.NewReplacer("Tokyo", "Seoul", `"o"`, `"owner@chat.test"`).Replace(heldRaise)
	for name, c := range map[string]struct {
		file, text string
		want       refusal.Code
	}{
		"state 1":       {stateName, `{"schema_version":1}`, refusal.ChargeStateVersion},
		"state 3":       {stateName, `{"schema_version":3}`, refusal.ChargeStateVersion},
		"notice 1":      {oldName, `{"schema_version":1}`, refusal.ChargeNoticeVersion},
		"empty":         {stateName, "", refusal.Storage},
		"a bad name":    {"charge-notice-x.json", old, refusal.Storage},
		"another day":   {oldName, strings.Replace(old, "01-01", "01-02", 1), refusal.Storage},
		"a bad phase":   {oldName, strings.Replace(old, "reserved", "open", 1), refusal.Storage},
		"another home":  {ownName, inSeoul, refusal.NotEnrolled},
		"another owner": {stateName, heldRaise, refusal.NotEnrolled},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.trip("a", mill)
			path := r.store.dir.Join(c.file)
			expect.OK(t, os.WriteFile(path, []byte(c.text), 0o600))
			_, err := r.Poll(t.Context(), asMain)
			expect.Refused(t, err, c.want)
			_, err = r.Status(t.Context(), asMain)
			expect.Refused(t, err, c.want)
			expect.Equal(t, r.files(), map[string]string{path: c.text})
			expect.Equal(t, r.Tessie.Count(), 0)
			expect.Says(t, r.findings(), "fail every car is held", c.file)

			expect.OK(t, r.setByAgent(70))
			if c.want != refusal.NotEnrolled {
				expect.Equal(t, r.files(), map[string]string{path: c.text})
			}
		})
	}
}

func TestARecordMustBePrivate(t *testing.T) {
	for name, spoil := range map[string]func(path, other string) error{
		"mode":      func(path, _ string) error { return os.Chmod(path, 0o644) },
		"hard link": os.Link,
		"symbolic link": func(path, other string) error {
			return errors.Join(os.Rename(path, other), os.Symlink(other, path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRaised(t)
			expect.OK(t, spoil(r.statePath(), r.store.dir.Join("other")))
			_, err := r.Poll(t.Context(), asMain)
			expect.Refused(t, err, refusal.Storage)
			expect.Refused(t, r.setByAgent(70), refusal.Storage)
		})
	}
}

func TestARecordPastItsBoundChangesNothing(t *testing.T) {
	r := newRig(t)
	for i := range 600 {
		id, leg := fmt.Sprint("b", i), fmt.Sprint(i, strings.Repeat("x", 900))
		r.Google.Put(simulator.DriveBlock(id, "meeting_outbound", leg, home, near, r.Today(33), r.Today(34)))
	}
	r.expect("no_evidence 80")
	expect.Says(t, r.findings(), "too many for a record")
	expect.Says(t, r.state(), `"phase":"idle"`)
}

func TestSpentFilesDoNotPileUp(t *testing.T) {
	r := newRig(t)
	r.Garage.DriveTo(red, 0)
	for day := range 10 {
		r.Install(enrollmentID, fmt.Sprintf("%032x", day))
		r.trip("a", mill)
		r.expect("unplugged 80")
		r.Until(8)
		r.Until(20)
	}
	before := r.files()
	_, err := r.Plan(t.Context())
	expect.OK(t, err)
	expect.Equal(t, r.files(), before)
	r.poll()
	expect.Equal(t, len(r.files()), 1+reservationDays)
	r.expectCounts(0, 10)
}

func TestALargeJournalIsListedOnce(t *testing.T) {
	r := newRig(t)
	for i := range maxEntriesListedAgain {
		expect.OK(t, os.WriteFile(r.store.dir.Join(fmt.Sprint("command-", i)), nil, 0o600))
	}
	r.trip("a", mill)
	r.expect("raised 90")
	// Only another listing would find this file.
	stray := r.store.dir.Join("charge-state-stray.json")
	expect.OK(t, os.WriteFile(stray, nil, 0o600))
	r.expect("active 90")
	expect.OK(t, r.setByAgent(80))
	r.expect("manual_limit_changed 80")

	// A file that goes, or that is there where none was known, has the store listed again.
	saved := r.state()
	expect.OK(t, os.Remove(r.statePath()))
	_, err := r.Status(t.Context(), asMain)
	expect.Says(t, err, "stray")
	expect.OK(t, os.Remove(stray))
	_, err = r.Status(t.Context(), asMain)
	expect.OK(t, err, os.WriteFile(r.statePath(), []byte(saved), 0o600))
	r.expect("manual_limit_changed 80")
	expect.Says(t, r.findings(), "Its daily limit was 80%")
}
