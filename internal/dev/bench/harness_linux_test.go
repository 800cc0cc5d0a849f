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

func (r *rig) withHarness(moreFiles int) *sample.Harness {
	notes := r.WithHarness()
	expect.OK(r.b, notes.Pad(moreFiles))
	unix.Sync()
	time.Sleep(2100 * time.Millisecond) // until the new files' ctimes are safely past
	return notes
}

func (r *rig) runHarness() error {
	response, err := r.Agent.RunHarness(r.b.Context(), &pb.RunHarnessRequest{
		Group: "owner", RequestId: ipc.NewID(), Name: sample.Name, Subcommand: "echo", Args: []string{"x"},
	})
	if err == nil && response.GetStdout() != "[x]\n" {
		return fmt.Errorf("the harness said %v", response)
	}
	return err
}

func (r *rig) allowAlways() {
	questions, err := r.Admin.WatchApprovals(r.b.Context(), &pb.WatchApprovalsRequest{})
	expect.OK(r.b, err)
	ran := make(chan error)
	go func() { ran <- r.runHarness() }()
	question, err := questions.Recv()
	expect.OK(r.b, err)
	expect.Must(r.Admin.AnswerApproval(r.b.Context(), &pb.AnswerApprovalRequest{Id: question.GetApproval().GetId(), Answer: pb.Answer_ANSWER_ALWAYS}))
	expect.OK(r.b, <-ran)
}

// statEach looks up each file in its open directory, which is the cheapest way to see whether it changed.
func (r *rig) statEach(root string) func() {
	names := map[string][]string{}
	expect.OK(r.b, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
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
				r.b.Fatal(path, err)
			}
		}
	}
}

// bareBubblewrap has a run's namespaces and mounts, and the shortest system call filter that there is.
func (r *rig) bareBubblewrap() func() {
	listing, err := registry.At(r.Settings, nil).Find(sample.Name)
	home, homeErr := heldfs.Ensure(filepath.Join(r.Root, "floor-home"))
	expect.OK(r.b, err, homeErr)
	r.b.Cleanup(home.Close)
	spec := harness.Confinement(listing, nil)
	spec.Argv, spec.Home = []string{listing.Entry.Command, "echo", "x"}, home
	args, argsErr := sandbox.Arguments(spec)
	args = append([]string{"--seccomp", "5"}, args...)
	bwrap, pathErr := exec.LookPath("bwrap")
	allowAll, err := binary.Append(nil, binary.NativeEndian, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	filter := filepath.Join(r.Root, "floor-filter")
	expect.OK(r.b, argsErr, pathErr, err, os.WriteFile(filter, allowAll, 0o600))
	var files []*os.File
	for _, path := range []string{filepath.Join(r.DataDir, "workspaces", "owner"), home.Path(), filter} {
		file, err := os.Open(path)
		expect.OK(r.b, err)
		r.b.Cleanup(func() { _ = file.Close() })
		files = append(files, file)
	}
	return func() {
		expect.Must(files[2].Seek(0, io.SeekStart))
		var stdout, stderr bytes.Buffer
		cmd := exec.Command(bwrap, args...)
		cmd.Env, cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = spec.Environment(), files, &stdout, &stderr
		expect.OK(r.b, cmd.Run())
		expect.Equal(r.b, stdout.String(), "[x]\n")
	}
}

// The three fsyncs are the log's record, the claim on the request id, and the result.
func BenchmarkHarness(b *testing.B) {
	for _, moreFiles := range []int{0, 5000} {
		b.Run(fmt.Sprint(moreFiles), func(b *testing.B) {
			r := newRig(b)
			notes := r.withHarness(moreFiles)
			r.start().allowAlways()
			sync := r.appendAndSync()
			compare(b, fmt.Sprintf("Harness under a standing rule, %d more files in its venv", moreFiles),
				func() { expect.OK(b, r.runHarness()) }, r.statEach(notes.Venv), sync, sync, r.bareBubblewrap(), sync)
		})
	}
}
