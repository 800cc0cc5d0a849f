package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// BenchmarkSummary times the most costly summary: every car was unplugged all
// night, and has a round trip of its own that its charge does not cover.
func BenchmarkSummary(b *testing.B) {
	const delay = 200 * time.Millisecond
	var single float64
	for _, cars := range []int{1, 5, 100} {
		b.Run(fmt.Sprint("cars=", cars), func(b *testing.B) {
			h := testbed.New(b)
			sim := h.WithDirectTessie()
			google, garage, home := h.WithWorkflows(7)
			sim.SetCars(0)
			vehicles, start := map[string]string{}, time.Now().Add(2*time.Hour)
			for _, vin := range sim.AddCars(cars) {
				garage.DriveTo(vin, 0)
				google.AddPlace(vin, 100)
				google.Put(
					simulator.DriveBlock(
						vin+"a",
						"meeting_outbound",
						vin,
						simulator.HomeAddress,
						vin,
						start,
						start.Add(time.Hour),
					),
					simulator.DriveBlock(
						vin+"b",
						"meeting_return",
						vin,
						vin,
						simulator.HomeAddress,
						start.Add(2*time.Hour),
						start.Add(3*time.Hour),
					),
				)
				vehicles[vin] = vin
			}
			mapping, err := json.Marshal(vehicles)
			expect.OK(b, err)
			enroll := strings.NewReplacer(
				workflowtest.Zone,
				home.String(),
				`"event_vehicles":{}`,
				`"event_vehicles":`+string(mapping),
			)
			h.InstallPolicy(enroll.Replace(workflowtest.Policy))
			for _, provider := range []*simulator.Provider{sim.Provider, google.Calendar, google.Routes, google.Tokens} {
				provider.SetDelay(delay)
			}
			h.Serve()
			h.Bridge()
			var times samples
			for b.Loop() {
				times.time(func() {
					reply := h.Ask(workflowtest.Main, ipc.Workflow{Type: ipc.TypeBrief, Operation: "summary"})
					expect.Equal(b, strings.Count(string(reply.Data), `"kind"`), 2*cars)
				})
			}
			if cars == 1 {
				single = times.ms(50)
			}
			measure := fmt.Sprintf("Morning summary for a fleet of %d, providers %s away", cars, delay)
			figure(measure, "%.2f s, %.2f times that of one car", times.ms(50)/1000, times.ms(50)/single)
		})
	}
}
