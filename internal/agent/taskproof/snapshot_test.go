package taskproof

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func parse(snapshot string) error { return expect.ErrorOf(Parse([]byte(snapshot))) }

func TestParseKeepsEveryValue(t *testing.T) {
	got, err := Parse([]byte(v3(scheduled(row3, "cron", "0 9 * * MON", "local"))))
	want := &Snapshot{Version: 3, Folder: "family", GeneratedAt: published, Capabilities: Capabilities{FloatingOnce: true}, Tasks: []Task{{
		Version: 3, ID: "t1", Folder: "family", Prompt: "check", Script: "true", ScheduleType: "cron", ScheduleValue: "0 9 * * MON",
		Timezone: "local", ContextMode: "isolated", Status: "active", NextRun: "2025-03-09T05:31:00.000Z",
	}}}
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(Task{})); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
}

// fieldCase lists the values that one row of a contract table allows and
// refuses. The empty value is an absent key.
type fieldCase struct {
	key       string
	good, bad []string
}

func (c fieldCase) run(t *testing.T, row object, parse func(object) error) {
	for _, value := range c.good {
		expectReason(t, c.key+" = "+value, parse(row.with(c.key, value)), accepted)
	}
	for _, value := range c.bad {
		want := Malformed
		if c.key == "schema_version" {
			want = Unsupported
		}
		expectReason(t, c.key+" = "+value, parse(row.with(c.key, value)), want)
	}
}

func TestTaskFields(t *testing.T) {
	everyVersion := []fieldCase{
		{"id", []string{`"a::b c/é"`}, []string{"", `""`, "7", "null"}},
		{"groupFolder", []string{`"A-b_9"`, `"errors"`, strconv.Quote(strings.Repeat("a", 64))},
			[]string{"", "null", "7", `""`, `"global"`, `"GLOBAL"`, `"-a"`, `"a/b"`, strconv.Quote(strings.Repeat("a", 65))}},
		{"prompt", []string{`""`}, []string{"", "null", "7", `{"type":"Buffer"}`, `{"type":"Blob","data":[1]}`, `{"type":"Buffer","data":[256]}`}},
		{"script", []string{"", "null", `""`}, []string{"7", "false", `{"type":"Buffer","data":[1]}`}},
		{"schedule_type", nil, []string{"", "null", `"weekly"`, `"Interval"`}},
		{"schedule_value", []string{`"1"`, `"9007199254740991"`}, []string{"", "null", "60000", `""`, `"0"`, `"-5"`, `"x"`, `"9007199254740992"`}},
		{"status", []string{`"paused"`, `"completed"`}, []string{"", "null", `"running"`, `"Active"`}},
		{"next_run", []string{"null", `"2025-03-09T07:31:00+02:00"`}, []string{"", "7", `""`, `"soon"`, `"2025-02-30T00:00:00.000Z"`, `"2025-03-09T05:31:00"`, `"2025-03-09T5:31:00Z"`, `"2025-03-09T05:31:00,5Z"`}},
		{"added_later", []string{`{"a":1}`}, nil},
	}
	contextMode := fieldCase{"context_mode", []string{`"group"`}, []string{"", "null", `"shared"`}}
	zone := fieldCase{"schedule_timezone", []string{"null", `"local"`, `"UTC"`, `"America/Argentina/Salta"`},
		[]string{"", `""`, "0", `"Local"`, `"Mars/Base"`, `"../UTC"`, `"+02:00"`}}
	ignored := []string{"", "null", "7", `"anything"`}

	for name, version := range map[string]struct {
		row    object
		wrap   func(...object) string
		fields []fieldCase
	}{
		"3": {row3, v3, []fieldCase{contextMode, zone, {"schema_version", nil, []string{"", "2", "1", "4", `"3"`, "3.0", "null"}}}},
		"2": {row2, v2, []fieldCase{contextMode, zone, {"schema_version", nil, []string{"", "3", "1"}}}},
		"1": {row1, array, []fieldCase{contextMode, {"schedule_timezone", ignored, nil}, {"schema_version", nil, []string{"2", "3", `"1"`, "true"}}}},
		"0": {row0, array, []fieldCase{{"context_mode", ignored, nil}, {"schema_version", []string{"", "0"}, []string{"null", "false", "-1"}}}},
	} {
		t.Run("version "+name, func(t *testing.T) {
			parseRow := func(row object) error { return parse(version.wrap(row)) }
			for _, field := range everyVersion {
				field.run(t, version.row, parseRow)
			}
			for _, field := range version.fields {
				field.run(t, scheduled(version.row, "cron", "0 9 * * *", ""), parseRow)
			}
		})
	}
}

func TestOldRecordsGetNoDefaults(t *testing.T) {
	zoned := []string{"schedule_timezone", `"local"`, "next_run", "null"}
	got, err := Parse([]byte(array(row0.with(zoned...).with("context_mode", `"isolated"`), row1.with(zoned...).with("id", `"t2"`))))
	expect.OK(t, err)
	if old := got.Tasks[0]; old.ContextMode != "" || old.Timezone != "" || old.NextRun != "" || got.Tasks[1].Timezone != "" {
		t.Fatalf("unproven values were kept: %+v", got.Tasks)
	}
}

func TestEnvelopeFields(t *testing.T) {
	for _, field := range []fieldCase{
		{"schema_version", []string{"2", "3"}, []string{"", "0", "1", "4", `"3"`, "3.0", "null"}},
		{"group_folder", []string{`"main"`}, []string{"", "null", `""`, `"global"`, `"a b"`}},
		{"generated_at", nil, []string{"", "null", "1741498200", `"2025-03-09T05:30:00Z"`, `"2025-03-09T05:30:00.500000Z"`, `"2025-03-09T05:30:00.500+00:00"`}},
		{"capabilities", []string{`{"floating_once":false,"floating_cron":true}`}, []string{
			"", "null", "[]", "{}", `{"floating_once":true}`, `{"floating_once":1,"floating_cron":true}`,
			`{"floating_once":true,"floating_cron":null}`, `{"floating_once":true,"floating_cron":true,"more":true}`,
		}},
		{"tasks", []string{"[ ]"}, []string{"", "null", "{}", `"[]"`, "[null]", "[[]]", "[7]"}},
		{"extra", nil, []string{"null", "1"}},
	} {
		field.run(t, envelope3(), func(e object) error { return parse(e.String()) })
	}
}

func TestBrokenFilesHold(t *testing.T) {
	whole, legacy := v3(row3), array(row1)
	twice := func(snapshot string) string { return strings.Replace(snapshot, `"id":`, `"id": "t0", "id":`, 1) }
	for _, snapshot := range []string{
		"", " ", "7", whole[:len(whole)-1], whole + "{}", legacy[:len(legacy)-1], legacy + "]", twice(whole), twice(legacy),
		strings.Replace(whole, "check", "\xff", 1), strings.Replace(whole, `"status"`, `"Status"`, 1),
		v3(row3, row3), v2(row2, row2), array(row0, row1), v3(row3, row3.with("status", `"cancelled"`)),
	} {
		expectReason(t, snapshot, parse(snapshot), Malformed)
	}
}

func TestScheduleGrammars(t *testing.T) {
	const usable, historical, invalid = "usable", "historical", "invalid"
	for _, c := range []struct{ kind, value, zone, want string }{
		{"cron", "*/5 9-17 * * MON-FRI", "", usable},
		{"cron", "0 0 9 L * *", "Europe/Berlin", usable},
		{"cron", "@daily", "local", usable},
		{"cron", "every day", "", invalid},
		{"cron", "61 * * * *", "", invalid},
		{"interval", "60000", "local", invalid},
		{"interval", "60000", "UTC", invalid},
		{"interval", "60000.5", "", historical},
		{"interval", "60000ms", "", historical},
		{"interval", "6e4", "", historical},
		{"interval", " +60000", "", historical},
		{"interval", "0.5", "", invalid},
		{"interval", "0x10", "", invalid},
		{"interval", "\u008560000", "", invalid},
		{"interval", "9007199254740992ms", "", invalid},
		{"once", "2025-06-01T09:00:00Z", "", usable},
		{"once", "2025-06-01T09:00:00.123-07:00", "", usable},
		{"once", "2025-06-01T09:00:00", "local", usable},
		{"once", "2025-06-01T09:00:00", "Asia/Tokyo", usable},
		{"once", "2025-06-01T09:00:00Z", "Asia/Tokyo", historical},
		{"once", "2025-06-01T09:00:00Z", "local", invalid},
		{"once", "2024-02-29", "", historical},
		{"once", "2025-06-01T09:00", "", historical},
		{"once", "2025-06-01T09:00:00", "", historical},
		{"once", "2025-06-01 09:00", "", historical},
		{"once", "2025-06-01 09:00:00.1234567891", "", historical},
		{"once", "2025-06-01", "local", invalid},
		{"once", "2025-06-01 09:00:00", "UTC", invalid},
		{"once", "2025-06-01 09:00:00Z", "", invalid},
		{"once", "2025-06-01  09:00", "", invalid},
		{"once", "2025-02-29", "", invalid},
		{"once", "2025-06-01T24:00", "", invalid},
		{"once", "2025-06-01T9:00:00", "", invalid},
		{"once", "2025-06-01T09:00:60", "", invalid},
		{"once", "2025-06-01T09:00:00,5", "", invalid},
		{"once", "2025-06-01T09:00.5", "", invalid},
		{"once", "2025-06-01:00", "", invalid},
		{"once", "2025-06-01T09:00:00+24:00", "", invalid},
		{"once", "June 1, 2025", "", invalid},
	} {
		what := fmt.Sprintf("%s %q in %q", c.kind, c.value, c.zone)
		got, err := Parse([]byte(v3(scheduled(row3, c.kind, c.value, c.zone))))
		if c.want == invalid {
			expectReason(t, what, err, Malformed)
		} else if err != nil || got.Tasks[0].Historical != (c.want == historical) || got.Tasks[0].ScheduleValue != c.value || got.Tasks[0].Timezone != c.zone {
			t.Errorf("%s: got %+v, %v; want it kept as %s", what, got, err, c.want)
		}
		strict := Malformed
		if c.want == usable {
			strict = accepted
		}
		expectReason(t, "version 2: "+what, parse(v2(scheduled(row2, c.kind, c.value, c.zone))), strict)
	}
}

func TestOnlyVersion3RetainsHistory(t *testing.T) {
	for _, row := range []object{row0, row1} {
		expectReason(t, "host-local once", parse(array(scheduled(row, "once", "2025-06-01T09:00:00", ""))), accepted)
		expectReason(t, "date", parse(array(scheduled(row, "once", "2025-06-01", ""))), Malformed)
		expectReason(t, "suffix", parse(array(scheduled(row, "interval", "60000ms", ""))), Malformed)
		expectReason(t, "tombstone", parse(array(row.with("status", `"cancelled"`))), Malformed)
	}
	expectReason(t, "version-2 tombstone", parse(v2(row2.with("status", `"cancelled"`))), Malformed)
	tombstone := row3.with("status", `"cancelled"`)
	expectReason(t, "tombstone", parse(v3(tombstone)), accepted)
	expectReason(t, "partial tombstone", parse(v3(tombstone.with("context_mode", ""))), Malformed)
	expectReason(t, "tombstone of unknown form", parse(v3(scheduled(tombstone, "once", "tomorrow", ""))), Malformed)
}

var (
	group1  = object{"schema_version": "1", "jid": `"f@chat"`, "name": `"Family"`, "lastActivity": `"2025-03-09T05:00:00.000Z"`, "isRegistered": "true", "folder": `"family"`}
	groups1 = object{"schema_version": "1", "groups": array(group1), "lastSync": `"2025-03-09T05:30:00.000Z"`}
)

func TestGroupFields(t *testing.T) {
	parseGroups := func(snapshot object) error { return expect.ErrorOf(ParseGroups([]byte(snapshot.String()))) }
	parseRow := func(row object) error { return parseGroups(groups1.with("groups", array(row))) }
	for _, field := range []fieldCase{
		{"schema_version", nil, []string{"", "0", "2", `"1"`}},
		{"jid", []string{`"tg:-100"`}, []string{"", `""`, "7"}},
		{"name", []string{`""`}, []string{"", "null"}},
		{"lastActivity", []string{`"2025-03-09T06:00:00+01:00"`}, []string{"", "null", `""`, `"today"`}},
		{"isRegistered", []string{"false"}, []string{"", "1", `"true"`}},
		{"folder", nil, []string{"", "null", `"global"`, `"../a"`}},
		{"containerConfig", []string{"", `{"trusted":true}`}, []string{"null", "[]", `"{}"`}},
		{"requiresTrigger", []string{"", "true", "false"}, []string{"null", "0"}},
	} {
		field.run(t, group1, parseRow)
	}
	fieldCase{"folder", []string{"", `"family"`}, []string{`"global"`}}.run(t, group1.with("isRegistered", "false"), parseRow)
	for _, field := range []fieldCase{
		{"schema_version", nil, []string{"", "2", `"1"`}},
		{"groups", []string{"[]"}, []string{"", "null", "{}"}},
		{"lastSync", []string{`"2025-03-09T05:30:00Z"`}, []string{"", `"2025-03-09T05:30:00+01:00"`}},
		{"f@chat", []string{`{"folder":"main"}`}, nil},
	} {
		field.run(t, groups1, parseGroups)
	}
}

func TestNoPartOfASnapshotIsASnapshot(t *testing.T) {
	expect.Property(t, func(t *rapid.T) {
		rows := make([]object, rapid.IntRange(0, 4).Draw(t, "rows"))
		for i := range rows {
			rows[i] = row3.with("id", fmt.Sprintf(`"t%d"`, i), "prompt", strconv.Quote(rapid.StringMatching(`[][{}",:\\ a]*`).Draw(t, "prompt")))
		}
		whole := v3(rows...)
		if got, err := Parse([]byte(whole)); err != nil || len(got.Tasks) != len(rows) {
			t.Fatalf("got %+v, %v", got, err)
		}
		from := rapid.IntRange(0, len(whole)-1).Draw(t, "cut")
		if parse(whole[:from]) == nil || parse(whole[from+1:]) == nil {
			t.Fatal("a part was accepted")
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		v3(), v3(row3), v2(row2), array(row0), array(row1.with("prompt", `{"type":"Buffer","data":[104]}`)), groups1.String(), receipt1.String(),
		v3(scheduled(row3, "once", "2025-06-01 09:00", "")), v3(scheduled(row3, "cron", "0 9 * * 1#2", "Asia/Tokyo")), dispatch1.String(),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		snapshot, err := Parse(data)
		for _, err := range []error{
			err, expect.ErrorOf(ParseGroups(data)), expect.ErrorOf(ParseReceipt(data, "r1", "t1")),
			expect.ErrorOf(trusted("").set("NANOCLAW_TASK_OCCURRENCE", string(data)).reader().readDispatch()),
			expect.ErrorOf(trusted("").set("NANOCLAW_TASK_OCCURRENCE", occurrence1.String(), "NANOCLAW_TASK_DISPATCH", string(data)).reader().readDispatch()),
		} {
			if _, isHold := err.(*Hold); err != nil && !isHold { //nolint:errorlint // holds are never wrapped
				t.Fatalf("%v is not a hold", err)
			}
		}
		if err != nil {
			return
		}
		ids := map[string]bool{"": true}
		for _, task := range snapshot.Tasks {
			if ids[task.ID] || task.Historical && snapshot.Version != Current {
				t.Fatalf("accepted %+v in version %d", task, snapshot.Version)
			}
			ids[task.ID] = true
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		rows := make([]object, count)
		for i := range rows {
			rows[i] = scheduled(row3, "cron", fmt.Sprintf("%d %d * * *", i%60, i%24), "Europe/Berlin").with("id", fmt.Sprintf(`"task-%d"`, i))
		}
		data := []byte(v3(rows...))
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				if _, err := Parse(data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
