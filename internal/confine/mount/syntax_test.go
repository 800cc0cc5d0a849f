package mount

import (
	"encoding/csv"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

// Docker splits a --mount value with encoding/csv.
func TestNoPathAddsADockerField(t *testing.T) {
	t.Parallel()
	pieces := rapid.SliceOfN(rapid.SampledFrom([]string{",", `"`, "'", ":", " ", "=", `\`, "é", ",readonly=false", ",source=/"}), 0, 6)
	expect.Property(t, func(t *rapid.T) {
		m := Mount{Source: "/" + strings.Join(pieces.Draw(t, "source"), ""), Target: "/" + strings.Join(pieces.Draw(t, "target"), "")}
		value := (&Plan{Mounts: []Mount{m}}).DockerArguments()[3]
		fields, err := csv.NewReader(strings.NewReader(value)).Read()
		if err != nil || !slices.Equal(fields, []string{"type=bind", "source=" + m.Source, "target=" + m.Target, "readonly"}) {
			t.Fatalf("%s reads as %q, %v", value, fields, err)
		}
	})
}

func TestParseExtra(t *testing.T) {
	t.Parallel()
	for written, want := range map[string]Extra{
		"/a":          {HostPath: "/a"},
		"/a:n":        {HostPath: "/a", Name: "n"},
		"/a:n:ro":     {HostPath: "/a", Name: "n"},
		"/a::rw":      {HostPath: "/a", Writable: true},
		"/a:b,c:n:rw": {HostPath: "/a:b,c", Name: "n", Writable: true},
		"/a:rw:n":     {HostPath: "/a:rw", Name: "n"},
		"/a:rw":       {},
		":n":          {},
		"":            {},
	} {
		if got, err := ParseExtra(written); got != want || (err != nil) != (want == Extra{}) {
			t.Errorf("%q: got %+v, %v, want %+v", written, got, err, want)
		}
	}
}

func FuzzParseExtra(f *testing.F) {
	f.Add("/a:b:n:rw")
	f.Add("::ro")
	f.Fuzz(func(t *testing.T, written string) {
		extra, err := ParseExtra(written)
		if err == nil && (extra.HostPath == "" || !strings.HasPrefix(written, extra.HostPath) || extra.Writable != strings.HasSuffix(written, ":rw")) {
			t.Errorf("%q reads as %+v", written, extra)
		}
	})
}

func FuzzAllowlist(f *testing.F) {
	f.Add([]byte(`{"allowedRoots":[{"path":"/a","allowReadWrite":true}],"blockedPatterns":["x"],"nonMainReadOnly":true}`))
	f.Add([]byte(`{"allowedRoots":["/a",{"path":1},{"path":"/"}]}`))
	f.Fuzz(func(t *testing.T, saved []byte) {
		var list allowlist
		list.broken = list.parse(saved)
		if allowed, err := list.rootOf("/a/b"); err == nil && (list.broken != nil || !filepath.IsAbs(allowed.Real)) {
			t.Errorf("admitted under %+v, though %v", allowed, list.broken)
		}
		if _, err := list.rootOf("/a/.ssh"); err == nil {
			t.Error("a built-in pattern was lost")
		}
	})
}
