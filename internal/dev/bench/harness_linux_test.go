package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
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

// statEach looks up each file in its open directory, which is the cheapest way to see whether it changed.
func (h *host) statEach(root string) func() {
	names := map[string][]string{}
	expect.OK(h.b, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		names[filepath.Dir(path)] = append(names[filepath.Dir(path)], filepath.Base(path))
		return err
	}))
	return func() {
		var stat unix.Stat_t
		for path, inDir := range names {
			dir, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
			for i := 0; err == nil && i < len(inDir); i++ {
				err = unix.Fstatat(dir, inDir[i], &stat, unix.AT_SYMLINK_NOFOLLOW)
			}
			if err != nil || unix.Close(dir) != nil {
				h.b.Fatal(path, err)
			}
		}
	}
}

// bareBubblewrap has a run's namespaces and mounts, and the shortest system call filter that there is.
func (h *host) bareBubblewrap() func() {
	listing, err := registry.At(h.Settings, nil).Find(sample.Name)
	home, homeErr := heldfs.Ensure(filepath.Join(h.Root, "floor-home"))
	expect.OK(h.b, err, homeErr)
	h.b.Cleanup(home.Close)
	spec := harness.Confinement(listing, nil)
	spec.Argv, spec.Home = []string{listing.Entry.Command, "echo", "x"}, home
	args, argsErr := sandbox.Arguments(spec)
	args = append([]string{"--seccomp", "5"}, args...)
	bwrap, pathErr := exec.LookPath("bwrap")
	allowAll, err := binary.Append(nil, binary.NativeEndian, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	filter := filepath.Join(h.Root, "floor-filter")
	expect.OK(h.b, argsErr, pathErr, err, os.WriteFile(filter, allowAll, 0o600))
	var files []*os.File
	for _, path := range []string{filepath.Join(h.DataDir, "workspaces", "owner"), home.Path(), filter} {
		file, err := os.Open(path)
		expect.OK(h.b, err)
		h.b.Cleanup(func() { _ = file.Close() })
		files = append(files, file)
	}
	return func() {
		h.ok(files[2].Seek(0, io.SeekStart))
		var stdout, stderr bytes.Buffer
		cmd := exec.Command(bwrap, args...)
		cmd.Env, cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = spec.Environment(), files, &stdout, &stderr
		expect.OK(h.b, cmd.Run())
		expect.Equal(h.b, stdout.String(), "[x]\n")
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
