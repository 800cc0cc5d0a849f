package fleet_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestALongNameIsNoAlias(t *testing.T) {
	longest := strings.Repeat("a", 256)
	for name, want := range map[string]string{longest: longest, longest + "a": "Vehicle " + vin(1)} {
		expect.Equal(t, admit(t, everyActive, owned(1, strconv.Quote(name))).Vehicles[0].Alias, want)
	}
}
