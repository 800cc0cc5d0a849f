package jsondoc_test

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestEntriesPastTheLimitAreAFault(t *testing.T) {
	root, err := jsondoc.Parse([]byte("[" + strings.Repeat("0,", 100_000) + "0]"))
	expect.OK(t, err)
	elements, _ := root.Array()
	expect.Equal(t, len(elements), 100_000)
	expect.Says(t, root.Err(), "more than 100000 entries")
}
