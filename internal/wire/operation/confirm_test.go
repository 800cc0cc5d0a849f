package operation_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// Tessie's cache usually lags by up to 15 s.
func TestAStateThatLagsLongerThanUsualStillConfirms(t *testing.T) {
	lock, err := parse("POST /V/command/lock")
	expect.OK(t, err)
	for lag, confirms := range map[time.Duration]bool{
		15 * time.Second: true, 20 * time.Second: true, operation.Settle: true, operation.Settle + time.Second: false,
	} {
		synctest.Test(t, func(t *testing.T) {
			sent := time.Now()
			whyNot := lock.Confirm(t.Context(), float64(sent.Unix()), operation.Settle, func() ([]byte, error) {
				const state = `{"vehicle_state":{"timestamp":%d,"locked":%t}}`
				return fmt.Appendf(nil, state, time.Now().UnixMilli(), time.Since(sent) >= lag), nil
			})
			expect.Equal(t, []any{lag, whyNot == nil}, []any{lag, confirms})
			expect.Equal(t, time.Since(sent) <= operation.Settle, true)
		})
	}
}
