package schedule

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

var inUTC = Zones{Host: time.UTC, Owner: time.UTC}

func instant(t testing.TB, text string) time.Time {
	t.Helper()
	at, _, err := parseOnce(text, false)
	expect.OK(t, err)
	return at
}

func TestCron(t *testing.T) {
	for _, c := range []struct{ name, expression, zone, after, want string }{
		{"strictly after", "20 6 * * *", "", "2031-05-05T06:20", "2031-05-06T06:20"},
		{"seconds first", "10,50 1 2 * * *", "", "2031-05-05T00:00", "2031-05-05T02:01:10 2031-05-05T02:01:50"},
		{"step from a start", "40/15 3 * * *", "", "2031-05-05T00:00", "2031-05-05T03:40 2031-05-05T03:55 2031-05-06T03:40"},
		{"step past the range", "*/90 4-6/9 * * *", "", "2031-05-05T00:00", "2031-05-05T04:00 2031-05-06T04:00"},
		{"names", "0 0 * Jun-JUL wed", "", "2031-05-05T00:00", "2031-06-04T00:00 2031-06-11T00:00"},
		{"range up to Sunday", "0 0 * * 6-7", "", "2031-05-05T00:00", "2031-05-10T00:00 2031-05-11T00:00 2031-05-17T00:00"},
		{"Sunday twice", "0 0 ? * 0,7", "", "2031-05-05T00:00", "2031-05-11T00:00 2031-05-18T00:00"},
		{"day or weekday", "0 0 7 * FRI", "", "2031-05-05T00:00", "2031-05-07T00:00 2031-05-09T00:00"},
		{"a step of one restricts", "0 0 */1 * FRI", "", "2031-05-05T00:00", "2031-05-06T00:00"},
		{"last day", "0 0 15,L 2 *", "", "2032-01-01T00:00", "2032-02-15T00:00 2032-02-29T00:00"},
		{"last weekday", "0 0 * * 2L", "", "2031-05-05T00:00", "2031-05-27T00:00 2031-06-24T00:00"},
		{"nth weekday narrows the day", "0 0 1,8 * TUE#2", "", "2031-04-30T00:00", "2031-05-08T00:00 2031-05-13T00:00"},
		{"rarest date", "0 0 * 2 1#5", "Europe/Paris", "2072-03-01T00:00", "2112-02-28T23:00"},
		{"macro", "@weekly", "Asia/Kathmandu", "2031-05-05T00:00", "2031-05-10T18:15"},
		{"end of a leap year", "0 12 * * *", "America/Denver", "2040-12-30T20:00", "2040-12-31T19:00 2041-01-01T19:00"},
		{"gap", "40 2 * * *", "America/Denver", "2031-03-08T12:00", "2031-03-09T09:40 2031-03-10T08:40"},
		{"gap among later times", "10,40 2,3 * * *", "America/Denver", "2031-03-09T00:00", "2031-03-09T09:10 2031-03-09T09:40 2031-03-10T08:10"},
		{"the rest of a gap's day", "0 17 * * *", "Europe/Paris", "2031-03-29T17:00", "2031-03-30T15:00"},
		{"half-hour gap", "10 2 * * *", "Australia/Lord_Howe", "2031-10-04T00:00", "2031-10-04T15:40 2031-10-05T15:10"},
		{"overlap", "20 1 * * *", "America/Denver", "2031-11-01T12:00", "2031-11-02T07:20 2031-11-03T08:20"},
		{"real time in an overlap", "20 * * * *", "America/Denver", "2031-11-02T07:00", "2031-11-02T07:20 2031-11-02T08:20 2031-11-02T09:20"},
		{"every hour, listed", "20 0-23 * * *", "America/Denver", "2031-11-02T07:00", "2031-11-02T07:20 2031-11-02T09:20"},
		{"a day that never was", "0 9 30 12 *", "Pacific/Apia", "2011-12-01T00:00", "2011-12-30T19:00"},
	} {
		s, err := Parse(Cron, c.expression, c.zone)
		if err != nil {
			t.Errorf("%s: %v", c.name, err)
			continue
		}
		at := instant(t, c.after)
		for want := range strings.FieldsSeq(c.want) {
			if at = s.First(at, inUTC); !at.Equal(instant(t, want)) {
				t.Errorf("%s: got %s, want %s", c.name, Format(at), want)
			}
		}
	}
}

func TestOnce(t *testing.T) {
	tokyo, _ := LoadZone("Asia/Tokyo")
	paris, _ := LoadZone("Europe/Paris")
	for _, c := range []struct{ value, zone, want string }{
		{"2031-01-10T18:00:00", "", "2031-01-10T17:00"},
		{"2031-01-10T18:00", Local, "2031-01-10T09:00"},
		{"2031-01-10T18:00:00.1239-03:30", "", "2031-01-10T21:30:00.123"},
		{"2031-03-09T02:30:00", "America/Denver", "2031-03-09T09:30"},
		{"2031-03-09T03:00:00", "America/Denver", "2031-03-09T09:00"},
		{"2031-11-02T01:30:00", "America/Denver", "2031-11-02T07:30"},
		{"2031-10-26T02:30:00", "Europe/Paris", "2031-10-26T00:30"},
		{"2031-10-26T03:00:00", "Europe/Paris", "2031-10-26T02:00"},
	} {
		s, err := Parse(Once, c.value, c.zone)
		if got := s.First(time.Time{}, Zones{Host: paris, Owner: tokyo}); err != nil || !got.Equal(instant(t, c.want)) || s.Recurs() {
			t.Errorf("%s in %q: got %s, %v, want %s", c.value, c.zone, Format(got), err, c.want)
		}
	}
}

func TestAnIntervalKeepsInStep(t *testing.T) {
	s, _ := Parse(Interval, "90000", "")
	anchor := instant(t, "2031-01-01T12:00")
	for after, want := range map[string]string{"12:00": "12:01:30", "12:01:29.999": "12:01:30", "12:10": "12:10:30", "11:56": "11:57"} {
		if got := s.Next(anchor, instant(t, "2031-01-01T"+after), inUTC); !got.Equal(instant(t, "2031-01-01T"+want)) {
			t.Errorf("after %s: got %s, want %s", after, Format(got), want)
		}
	}
}

var refusedForms = []struct {
	kind, zone string
	values     []string
	code       refusal.Code
	retained   bool
}{
	{Cron, "", []string{
		"", "* * * *", "1 2 3 4 5 6 7", "61 * * * *", "* 25 * * *", "* * 0 * *", "* * * * 9", "3/0 * * * *", "9-3 * * * *", "* * * NOV-FEB *",
		"* * * * THU-TUE", "* * * * 7-1", "4,2-6 * * * *", "2, * * * *", "+2 * * * *", "* * 3W * *", "* * L-1 * *", "* * * * 2#L", "* * * * 2#6", "* * * * 2#1,4",
		"H * * * *", "* * 31 9 *", "* * 31 6,9 *", "* * 31 2 3", "@every 1h", "@Hourly", "TZ=UTC * * * * *", "JAN * * * *", strings.Repeat(" ", MaxValueBytes) + "* * * * *",
	}, refusal.InvalidSchedule, false},
	{Interval, "", []string{"", "0", "-60000", "ms", ".5", "9007199254740992", "99999999999999999999"}, refusal.InvalidSchedule, false},
	{Interval, "", []string{"59999", "60000.5", "90000ms", " +90000", "090000", "1e6", "9007199254740991"}, refusal.InvalidSchedule, true},
	{Interval, "UTC", []string{"60000"}, refusal.InvalidTimezone, false},
	{Once, "", []string{
		"", "tomorrow", "2031-02-29T00:00:00", "2031-01-01T24:00:00", "2031-01-01T1:00:00", "2031-01-01T10:00:60", "2031-01-01 10:00Z",
		"2031-01-01T10:00:00+24:00", "2031-01-01T10:00:00,5", "2031-01-01T10:00\n", "9999-12-31T23:00:00",
	}, refusal.InvalidSchedule, false},
	{Once, "", []string{"2031-01-01", "2031-01-01 10:00", "2031-01-01 10:00:00.25"}, refusal.InvalidSchedule, true},
	{Once, "UTC", []string{"2031-01-01", "2031-01-01 10:00"}, refusal.InvalidSchedule, false},
	{Once, "UTC", []string{"2031-01-01T10:00:00Z"}, refusal.InvalidTimezone, true},
	{Once, Local, []string{"2031-01-01T10:00:00Z"}, refusal.InvalidTimezone, false},
	{"daily", "", []string{"0 9 * * *"}, refusal.InvalidSchedule, false},
}

func TestRefusedAndRetainedForms(t *testing.T) {
	for _, c := range refusedForms {
		for _, value := range c.values {
			if _, err := Parse(c.kind, value, c.zone); refusal.CodeOf(err) != c.code {
				t.Errorf("%s %q in %q: got %v, want %s", c.kind, value, c.zone, err, c.code)
			}
			if _, err := ParseRetained(c.kind, value, c.zone); (err == nil) != c.retained {
				t.Errorf("%s %q in %q as history: got %v", c.kind, value, c.zone, err)
			}
		}
	}
}

func TestZoneNames(t *testing.T) {
	for _, name := range []string{"", "Local", "local", "localtime", "posixrules", "right/UTC", "Europe", "Europe/../UTC", "/etc/localtime", "+02:00", "UTC\x00"} {
		if _, err := LoadZone(name); refusal.CodeOf(err) != refusal.InvalidTimezone {
			t.Errorf("%q: got %v", name, err)
		}
	}
	link := filepath.Join(t.TempDir(), "localtime")
	expect.OK(t, os.Symlink("../usr/share/zoneinfo/America/Argentina/Buenos_Aires", link))
	for tz, want := range map[string]string{"Etc/GMT+3": "Etc/GMT+3", ":America/Port-au-Prince": "America/Port-au-Prince", ":" + link: "America/Argentina/Buenos_Aires"} {
		if zone, err := HostZone(tz); err != nil || zone.String() != want {
			t.Errorf("TZ=%s: got %v, %v", tz, zone, err)
		}
	}
}

// The model walks every quarter hour around a change of offset.
func TestCronFollowsTheDaylightSavingRule(t *testing.T) {
	zones := []string{"America/Denver", "Europe/Dublin", "Australia/Lord_Howe", "America/Havana", "America/Nuuk", "Antarctica/Troll", "Pacific/Chatham"}
	expect.Property(t, func(t *rapid.T) {
		zone, _ := LoadZone(rapid.SampledFrom(zones).Draw(t, "zone"))
		_, change := time.Date(rapid.IntRange(2025, 2060).Draw(t, "year"), rapid.SampledFrom([]time.Month{2, 8}).Draw(t, "month"), 1, 0, 0, 0, 0, zone).ZoneBounds()
		minutes := rapid.SliceOfNDistinct(rapid.SampledFrom([]int{0, 15, 30, 45}), 1, 3, rapid.ID).Draw(t, "minutes")
		hours := rapid.SliceOfNDistinct(rapid.SampledFrom([]int{23, 0, 1, 2, 3, 4}), 0, 3, rapid.ID).Draw(t, "hours")
		list := strings.NewReplacer("[]", "*", "[", "", "]", "", " ", ",")
		s, err := Parse(Cron, list.Replace(fmt.Sprint(minutes))+" "+list.Replace(fmt.Sprint(hours))+" * * *", zone.String())
		if err != nil {
			t.Fatal(err)
		}
		after := change.Add(time.Duration(rapid.IntRange(-200, 200).Draw(t, "minutes from the change")) * time.Minute)
		want := after.Add(72 * time.Hour)
		for step := change.UTC().Add(-48 * time.Hour); step.Before(change.Add(48 * time.Hour)); step = step.Add(15 * time.Minute) {
			wall, due := step, resolve(step, zone)
			if len(hours) == 0 {
				wall, due = step.In(zone), step
			}
			if slices.Contains(minutes, wall.Minute()) && (len(hours) == 0 || slices.Contains(hours, wall.Hour())) && due.After(after) && due.Before(want) {
				want = due
			}
		}
		if got := s.First(after, inUTC); !got.Equal(want) {
			t.Fatalf("after %s: got %s, want %s", Format(after), Format(got), Format(want))
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, c := range refusedForms {
		f.Add(c.kind, c.values[len(c.values)/2], c.zone, uint32(0))
	}
	f.Add(Cron, "*/5 1-3 1,L feb-may 5L,MON", "Australia/Lord_Howe", uint32(1933000000))
	f.Add(Cron, "0 30 2 13 * 5#2", Local, uint32(2240500000))
	f.Add(Once, "2031-03-09T02:30:00.5", "America/Denver", uint32(1))
	f.Fuzz(func(t *testing.T, kind, value, zone string, seconds uint32) {
		_, strictErr := Parse(kind, value, zone)
		s, err := ParseRetained(kind, value, zone)
		if err != nil {
			if code := refusal.CodeOf(strictErr); code != refusal.InvalidSchedule && code != refusal.InvalidTimezone {
				t.Fatalf("as history %v, but today %v", err, strictErr)
			}
			return
		}
		now := time.Unix(int64(seconds), 0)
		if due := s.First(now, inUTC); due.IsZero() || s.Recurs() && !due.After(now) {
			t.Fatalf("after %s it is due at %s", Format(now), Format(due))
		}
	})
}
