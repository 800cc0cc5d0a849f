package upstream

import (
	"strings"
	"testing"
)

func TestKeysAreCountedWhileTheirObjectIsOpen(t *testing.T) {
	keys := func(n int) string { return strings.Repeat(`"k":0,`, n-1) + `"k":` }
	for name, c := range map[string]struct {
		body    string
		tooMany bool
	}{
		"at the limit":   {"{" + keys(maxOpenKeys) + `":"}`, false},
		"past it":        {"{" + keys(maxOpenKeys+1) + "0}", true},
		"nested":         {"{" + keys(maxOpenKeys/2) + "[{" + keys(maxOpenKeys/2+1) + "0}]}", true},
		"side by side":   {"[{" + keys(maxOpenKeys) + "0},{" + keys(2) + "0}]", false},
		"after bad text": {"{\"\xff\":0," + keys(maxOpenKeys) + "0}", true},
	} {
		if got := hasTooManyKeys([]byte(c.body)); got != c.tooMany {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
