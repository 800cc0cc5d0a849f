package taskproof

import (
	"strconv"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestAnyFourDigitYearIsADate(t *testing.T) {
	for date, want := range map[string]Reason{
		"9999-12-31": accepted, "0001-01-01": accepted, "0400-02-29": accepted, "0100-02-29": Malformed, "9999-02-29": Malformed,
	} {
		instant := date + "T00:00:00.000Z"
		for _, row := range []object{
			scheduled(row3, "once", date, ""), scheduled(row3, "once", instant, ""),
			scheduled(row3, "once", date+"T09:00:00", "local"), row3.with("next_run", strconv.Quote(instant)),
		} {
			expectReason(t, row.String(), trusted(v3(row)).reader().Absent("other", before), want)
		}
	}
}

func TestAVersion1RecordWithAZoneProvesNothing(t *testing.T) {
	intent := intended
	intent.ScheduleType, intent.ScheduleValue = "cron", "0 9 * * *"
	for zone, want := range map[string]Reason{"": accepted, "null": accepted, `"Asia/Tokyo"`: Unusable, `"local"`: Unusable, "9": Unusable} {
		row := scheduled(row1, "cron", "0 9 * * *", "").with("schedule_timezone", zone)
		expectReason(t, zone, trusted(array(row)).reader().Created(intent, before), want)
	}
}

func TestAnEmptyDispatchIsMalformed(t *testing.T) {
	const due = `"2025-03-09T05:30:00.000Z"`
	intent := intended
	intent.ScheduleType, intent.ScheduleValue, intent.Timezone = "once", "2025-03-09T00:30:00", "local"
	row := scheduled(row3, "once", intent.ScheduleValue, "local").with("status", `"completed"`, "next_run", due)
	c := trusted(v3(row)).set("NANOCLAW_TASK_OCCURRENCE", `{"taskId": "t1", "scheduledFor": `+due+`}`)
	expectReason(t, "absent", expect.ErrorOf(c.reader().Due(intent)), accepted)
	expectReason(t, "empty", expect.ErrorOf(c.set("NANOCLAW_TASK_DISPATCH", setButEmpty).reader().Due(intent)), BadDispatch)
}

func TestATaskThatWillNeverRunIsNotProvedActive(t *testing.T) {
	reader := trusted(v3(row3.with("next_run", "null"))).reader()
	expectReason(t, "created", reader.Created(intended, before), Mismatch)
	expectReason(t, "watcher", reader.Watcher(intended, before), Mismatch)
	expectReason(t, "absent", reader.Absent("t1", before), Present)
}
