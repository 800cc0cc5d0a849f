package drive_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/drive"
)

func TestDrivesAreLimited(t *testing.T) {
	r := newRig(t)
	var drives int
	read := func(ctx context.Context, run *workflow.Run) error {
		schedule, err := drive.Read(ctx, run, drive.Day(run.Now().In(run.Home), 1))
		drives = len(schedule.Drives)
		return err
	}
	for i := range 2000 {
		r.Google.Put(r.block(fmt.Sprint("d", i), "meeting_outbound", fmt.Sprint("m", i), home, mill, 9))
	}
	expect.OK(t, r.Run(read))
	expect.Equal(t, drives, 2000)
	r.Google.Put(r.block("last", "meeting_outbound", "last", home, mill, 9))
	r.isUnknown(r.Run(read), "limit of 2000 drives")
}

func TestAHistoryIsLimited(t *testing.T) {
	r := newRig(t)
	r.putTrip()
	forecast := func(records, size int) error {
		body := fmt.Sprintf(`{"results":[{"timestamp":%d,"capacity":75}%s]}`,
			r.Now().Unix()-60, strings.Repeat(",{}", records-1))
		body += strings.Repeat(" ", size-len(body))
		r.Tessie.Intercept(func(request simulator.Request) *simulator.Fault {
			if !strings.HasSuffix(request.Path, "battery_health") {
				return nil
			}
			return &simulator.Fault{Body: body}
		})
		return r.red().Err
	}
	expect.OK(t, forecast(10_000, 8<<20))
	r.isUnknown(forecast(10_001, 1<<20), "at most 10000 records")
	r.isUnknown(forecast(1, 8<<20+1), "8 MiB")
}
