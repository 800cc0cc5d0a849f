package brief

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/workflow"
)

// maxLabelUnits is the longest alias that a summary's readers accept.
const maxLabelUnits = 100

// labels returns each car's name in a summary. An alias that holds a VIN, or for
// which readers would discard the summary, gives way to "Vehicle N", in order of VIN.
func labels(cars []workflow.Car) []string {
	names, taken := make([]string, len(cars)), map[string]bool{}
	var unnamed []int
	for i, car := range cars {
		key := policy.AliasKey(car.Alias)
		holdsVIN := func(other workflow.Car) bool { return strings.Contains(key, strings.ToLower(other.VIN)) }
		if slices.ContainsFunc(cars, holdsVIN) || !policy.IsText(car.Alias, maxLabelUnits) { // check: no-vin-in-summary
			unnamed = append(unnamed, i)
			continue
		}
		names[i], taken[key] = car.Alias, true
	}
	slices.SortFunc(unnamed, func(a, b int) int { return cmp.Compare(cars[a].VIN, cars[b].VIN) })
	for number := 1; len(unnamed) > 0; number++ {
		if name := "Vehicle " + strconv.Itoa(number); !taken[policy.AliasKey(name)] {
			names[unnamed[0]], unnamed = name, unnamed[1:]
		}
	}
	return names
}
