package workflow

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

// Santiago and Beirut skip midnight, Havana repeats it, and Lord Howe moves by half an hour.
func TestHourOfIsTheFirstInstantAtOrAfterThatHour(t *testing.T) {
	zones := []string{"America/Santiago", "America/Havana", "Asia/Beirut", "Europe/Berlin", "Australia/Lord_Howe"}
	wall := func(t time.Time) string { return t.Format(time.DateTime) }
	expect.Property(t, func(t *rapid.T) {
		zone, _ := time.LoadLocation(rapid.SampledFrom(zones).Draw(t, "zone"))
		_, change := time.Date(2025, time.Month(rapid.IntRange(1, 24).Draw(t, "month")), 1, 0, 0, 0, 0, zone).
			ZoneBounds()
		for hour := range 2 * 24 {
			days := hour/24 - 1
			got := HourOf(change, days, hour%24)
			wanted := wall(time.Date(change.Year(), change.Month(), change.Day()+days, hour%24, 0, 0, 0, time.UTC))
			first := change.Add(-72 * time.Hour)
			for wall(first) < wanted {
				first = first.Add(30 * time.Minute)
			}
			if !got.Equal(first) {
				t.Fatalf("%s: got %s, want %s", wanted, got, first)
			}
		}
	})
}
