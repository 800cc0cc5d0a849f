package owner

import (
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// A limit that the owner gave a rule is never read as no limit, and days are 24 hours each.
func FuzzRuleFlags(f *testing.F) {
	for _, seed := range []string{"7d", "65535d", "65536d", "1.5h", "-1d", "0", "00", "0x0", "", "4294967296"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		cmd := new(app).rulesAdd()
		if cmd.Flags().Set("per-hour", value) == nil && checkRuleFlags(cmd) == nil {
			perHour, err := cmd.Flags().GetInt32("per-hour")
			expect.OK(t, err)
			expect.Equal(t, perHour == 0, false)
		}
		var request pb.AddRulesRequest
		if ruleDuration(&request)(value) != nil {
			return
		}
		number, inDays := strings.CutSuffix(value, "d")
		if inDays {
			value = number + "h"
		}
		want, err := time.ParseDuration(value)
		expect.OK(t, err, request.GetDuration().CheckValid())
		if got := request.GetDuration().AsDuration(); inDays {
			expect.Equal(t, got.Hours(), want.Hours()*24)
		} else {
			expect.Equal(t, got, want)
		}
	})
}
