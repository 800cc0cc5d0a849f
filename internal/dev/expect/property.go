package expect

import (
	"flag"

	"pgregory.net/rapid"
)

// A fixed seed makes every run try the same inputs. -rapid.seed still chooses another.
func init() { _ = flag.Set("rapid.seed", "1") }

// Property ends the test unless the property holds for many drawn inputs.
func Property(t rapid.TB, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, property)
}
