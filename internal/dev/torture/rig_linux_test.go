package torture_test

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
)

// dataDir is where the data directory lies on the disk. It is two deep, as the
// default is, so that a first start has parents to make.
const dataDir = "state/data"

// rig is a host whose data directory is on a disk that can fail.
type rig struct {
	*testbed.Host
	disk      *disk.Disk
	authority *disk.Program
	sim       *simulator.Simulator
	effects   witness
	// t is the test or the trial that is using the rig.
	t *testing.T
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{Host: testbed.New(t), t: t}
	root := filepath.Join(r.Root, "disk")
	r.DataDir = filepath.Join(root, dataDir)
	r.IPCDir = filepath.Join(r.DataDir, "ipc")
	r.disk = expect.Must(disk.New(root, nil))
	t.Cleanup(func() {
		if err := r.disk.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

// ctx bounds a call, so that one that hangs fails its trial.
func (r *rig) ctx() context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), expect.Patience)
	r.t.Cleanup(cancel)
	return ctx
}

// start starts the authority, and reports whether it came to serve.
func (r *rig) start(fault *disk.Fault) bool {
	r.t.Helper()
	r.authority = expect.Must(r.disk.Start(r.Command("authority", "serve"), fault))
	expect.Eventually(r.t, "the authority serves or ends", func() bool { return r.authority.Exited() || r.Serving() })
	return !r.authority.Exited()
}

// serve starts the authority on a healthy disk.
func (r *rig) serve() {
	r.t.Helper()
	if !r.start(nil) {
		_, output := r.authority.Wait()
		r.t.Fatalf("the authority does not start: %s", output)
	}
}

// save kills the programs and returns all that they wrote, synced or not.
func (r *rig) save() disk.Image {
	r.t.Helper()
	r.disk.Kill()
	expect.OK(r.t, r.disk.SyncAll())
	return r.durable()
}

// durable is what a power cut would now leave.
func (r *rig) durable() disk.Image {
	r.t.Helper()
	return expect.Must(r.disk.Survivors(disk.LoseAll))
}

// verifyLog is authority log verify, less the start of a process.
func (r *rig) verifyLog() {
	r.t.Helper()
	dir := expect.Must(heldfs.Open(filepath.Join(r.DataDir, state.AuthorityDir)))
	defer dir.Close()
	expect.OK(r.t, expect.ErrorOf(audit.Verify(dir)))
}

// logged reports whether image's event log allows an effect with like's kind and action.
// If like has a verdict, the record must have that one.
func logged(image disk.Image, like audit.Event) bool {
	verdict := cmp.Or(like.Verdict, audit.Allowed)
	for name, file := range image {
		if !strings.HasSuffix(name, ".jsonl") {
			continue
		}
		for line := range bytes.Lines(file.Data) {
			var record audit.Record
			if bytes.Contains(line, []byte(`"`+like.Action+`"`)) && bytes.HasSuffix(line, []byte("\n")) && json.Unmarshal(line, &record) == nil &&
				record.Effect && record.Verdict == verdict && record.Kind == like.Kind && record.Action == like.Action &&
				record.Request == like.Request && (like.Group == "" || record.Group == like.Group) {
				return true
			}
		}
	}
	return false
}

// stored reports whether query finds a row in image's database.
func (r *rig) stored(image disk.Image, query string, args ...any) (found bool) {
	r.t.Helper()
	copied := r.t.TempDir()
	for _, name := range []string{state.DatabaseFile, state.DatabaseFile + "-wal"} {
		if file := image[path.Join(dataDir, state.AuthorityDir, name)]; file != nil {
			expect.OK(r.t, os.WriteFile(filepath.Join(copied, name), file.Data, 0o600))
		}
	}
	db := expect.Must(sql.Open("sqlite", filepath.Join(copied, state.DatabaseFile)))
	defer db.Close()
	rows := expect.Must(db.Query(query, args...))
	defer rows.Close()
	found = rows.Next()
	expect.OK(r.t, rows.Err())
	return found
}

// untilStruck ends a little after program's fault has struck. It is for waiting
// on work that the fault may put off, where no answer says that it has.
func (r *rig) untilStruck(program *disk.Program) context.Context {
	const reaction = 30 * time.Millisecond
	ctx, cancel := context.WithCancel(r.ctx())
	go func() {
		for ctx.Err() == nil && program.Trace().Struck == nil {
			time.Sleep(2 * time.Millisecond)
		}
		time.AfterFunc(reaction, cancel)
	}()
	return ctx
}
