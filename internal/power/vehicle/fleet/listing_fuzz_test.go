package fleet_test

import (
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// The owner's list has every car that an agent can name, under the same alias, and only real VINs.
func FuzzListing(f *testing.F) {
	f.Add(answer(append(odd, owned(1, `"A"`), owned(2, `"a"`))...))
	f.Add(answer(owned(1, `"A"`), owned(3, "null")))
	f.Fuzz(func(t *testing.T, data []byte) {
		list, err := fleet.Parse(data)
		if err != nil {
			return
		}
		admitted, listed := map[string]string{}, map[string]string{}
		for _, v := range list.Admit(everyActive).Vehicles {
			admitted[v.VIN] = v.Alias
		}
		for _, car := range list.Listings(everyActive) {
			expect.Equal(t, operation.IsVIN(car.VIN), true)
			if car.Alias != "" {
				expect.Equal(t, car.Archived, false)
				listed[car.VIN] = car.Alias
			}
		}
		expect.Equal(t, listed, admitted)
	})
}
