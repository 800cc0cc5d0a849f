package policy_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// enrolled has odd spacing, an escaped key, and a nested member with a list's name.
const enrolled = "{\r\n\t\"charge_automation\" :{\"schema_version\":2,\"enrollment_id\":\"0123456789abcdef0123456789abcdef\"," +
	`"owner_chat":"me","default_vehicle":null,"daily_limit_percent":80,"home_saved_locations":["H\u00f6me"],` +
	`"event_vehicles":{"read_chats":"Red"},"person_vehicles":{},"evening_hour":20,"cold_buffer_fraction":0.150,` +
	`"highway_buffer_fraction":1e-1,"reserve_percent":10,"charge_rate_kw":null,"home_timezone":"Europe/Berlin"},` +
	"\r\n" + `"schema_version":3, "owner_chats":[ "me" ], "control_chats":[], "read_\u0063hats":[ "me" ],` +
	`"vehicle_selection":"non_archived","vehicles":[],"default_vehicle":null,"low_battery_percent":15}`

func enrolledStore(t *testing.T) *heldfs.Dir {
	dir, err := heldfs.Open(t.TempDir())
	expect.OK(t, err)
	t.Cleanup(dir.Close)
	_, err = policy.Install(dir, dir, []byte(enrolled))
	expect.OK(t, err)
	return dir
}

func setRole(dir *heldfs.Dir, jid string, role operation.Role) error {
	return policy.Edit(dir, dir, func(d *policy.Draft) error { return d.SetRole(jid, role) })
}

func TestAGrantAndItsRevocationLeaveEveryOtherByte(t *testing.T) {
	t.Parallel()
	dir := enrolledStore(t)
	text := func() string {
		saved, err := os.ReadFile(dir.Join(policy.FileName))
		expect.OK(t, err)
		return string(saved)
	}
	expect.OK(t, setRole(dir, `a"b`, operation.Control))
	expect.Equal(t, text(), strings.Replace(enrolled, `"control_chats":[]`, `"control_chats":["a\"b"]`, 1))
	expect.OK(t, setRole(dir, `a"b`, operation.NoRole))
	expect.Equal(t, text(), enrolled)
}

func TestAnEnrollmentEndsWithItsChatsOwnerRole(t *testing.T) {
	t.Parallel()
	dir := enrolledStore(t)
	for role := operation.NoRole; role <= operation.Owner; role++ {
		d, err := policy.ReadDraft(dir)
		expect.OK(t, err)
		expect.OK(t, d.SetRole("me", role))
		ends := role != operation.Owner
		expect.Equal(t, []any{d.Roles["me"], d.EnrollmentEnded, d.Enrollment == nil}, []any{role, ends, ends})
	}
}

func TestAChatHasTheLastRoleThatWasSet(t *testing.T) {
	t.Parallel()
	dir := enrolledStore(t)
	expect.Property(t, func(rt *rapid.T) {
		d, err := policy.ReadDraft(dir)
		expect.OK(t, err)
		want := map[string]operation.Role{"me": operation.Owner}
		for range 8 {
			jid := rapid.SampledFrom([]string{"a", "b", "]", "é"}).Draw(rt, "jid")
			want[jid] = operation.Role(rapid.IntRange(0, 3).Draw(rt, "role"))
			expect.OK(t, d.SetRole(jid, want[jid]))
			if want[jid] == operation.NoRole {
				delete(want, jid)
			}
			expect.Equal(t, d.Roles, want)
		}
	})
}

func TestNoEditIsLostToAnother(t *testing.T) {
	t.Parallel()
	dir := enrolledStore(t)
	var editors sync.WaitGroup
	for i := range 8 {
		editors.Go(func() {
			if err := setRole(dir, fmt.Sprint(i), operation.Read); err != nil {
				t.Error(err)
			}
		})
	}
	editors.Wait()
	d, err := policy.ReadDraft(dir)
	expect.OK(t, err)
	expect.Equal(t, len(d.Roles), 9)
}
