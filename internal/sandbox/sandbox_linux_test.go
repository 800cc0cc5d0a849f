package sandbox_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/heldfs"
	"github.com/host-authority/host-authority/internal/sandbox"
)

func TestWorkspaceIsWritable(t *testing.T) {
	dir, err := heldfs.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, network := range []bool{false, true} {
		spec := sandbox.Spec{Workspace: dir, Network: network, Argv: []string{"/bin/sh", "-c", "pwd; echo hi >f; exit 3"}}
		if err := sandbox.Probe(t.Context(), spec); err != nil {
			t.Fatal(err)
		}
		got, err := sandbox.Run(t.Context(), spec)
		if want := (sandbox.Result{RC: 3, Stdout: "/workspace/harness\n"}); err != nil || got != want {
			t.Fatal(got, err)
		}
	}
	if _, err := os.Stat(filepath.Join(dir.Path(), "f")); err != nil {
		t.Fatal(err)
	}
}
