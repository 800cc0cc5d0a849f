package bench

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/power/harness"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (h *host) withHarness(moreFiles int) *sample.Harness {
	notes, err := sample.Install(filepath.Join(h.Root, "harness"))
	expect.OK(h.b, err, notes.Pad(moreFiles))
	h.HarnessRegistry = notes.Registry
	unix.Sync()
	time.Sleep(2100 * time.Millisecond) // until the new files' ctimes are safely past
	return notes
}

func (h *host) runHarness() error {
	response, err := h.Agent.RunHarness(h.b.Context(), &pb.RunHarnessRequest{
		Group: "owner", RequestId: ipc.NewID(), Name: sample.Name, Subcommand: "echo", Args: []string{"x"},
	})
	if err == nil && response.GetStdout() != "[x]\n" {
		return fmt.Errorf("the harness said %v", response)
	}
	return err
}

func (h *host) allowAlways() {
	questions, err := h.Admin.WatchApprovals(h.b.Context(), &pb.WatchApprovalsRequest{})
	expect.OK(h.b, err)
	ran := make(chan error)
	go func() { ran <- h.runHarness() }()
	question, err := questions.Recv()
	expect.OK(h.b, err)
	h.ok(h.Admin.AnswerApproval(h.b.Context(), &pb.AnswerApprovalRequest{Id: question.GetApproval().GetId(), Answer: pb.Answer_ANSWER_ALWAYS}))
	expect.OK(h.b, <-ran)
}

func (h *host) statEach(root string) func() {
	var paths []string
	expect.OK(h.b, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	}))
	return func() {
		var stat unix.Stat_t
		for _, path := range paths {
			if err := unix.Lstat(path, &stat); err != nil {
				h.b.Fatal(err)
			}
		}
	}
}

func (h *host) bareBubblewrap() func() {
	listing, err := registry.At(h.Settings, nil).Find(sample.Name)
	expect.OK(h.b, err)
	spec := harness.Confinement(listing, nil)
	spec.Argv = []string{listing.Entry.Command, "echo", "x"}
	args, argsErr := sandbox.Arguments(spec)
	bwrap, pathErr := exec.LookPath("bwrap")
	workspace, err := os.Open(filepath.Join(h.DataDir, "workspaces", "owner"))
	expect.OK(h.b, argsErr, pathErr, err)
	h.b.Cleanup(func() { _ = workspace.Close() })
	return func() {
		cmd := exec.Command(bwrap, args...)
		cmd.Env, cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = spec.Environment(), []*os.File{workspace}, new(bytes.Buffer), new(bytes.Buffer)
		expect.OK(h.b, cmd.Run())
	}
}

// The three fsyncs are the log's record, the claim on the request id, and the result.
func BenchmarkHarness(b *testing.B) {
	for _, moreFiles := range []int{0, 5000} {
		b.Run(fmt.Sprint(moreFiles), func(b *testing.B) {
			h := newHost(b)
			notes := h.withHarness(moreFiles)
			h.start().allowAlways()
			sync := h.appendAndSync()
			compare(b, fmt.Sprintf("Harness under a standing rule, %d more files in its venv", moreFiles),
				func() { expect.OK(b, h.runHarness()) }, h.statEach(notes.Venv), sync, sync, h.bareBubblewrap(), sync)
		})
	}
}
