package load_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/group"
	secrets "github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// boundary is a limit as the reference states it. try gives an input of a size.
type boundary struct {
	what  string
	limit int
	try   func(size int) error
}

// tryBoundaries goes past each limit first, since an input that is accepted may not be repeatable.
func tryBoundaries(t *testing.T, boundaries []boundary) {
	t.Helper()
	for _, b := range boundaries {
		if b.try(b.limit+1) == nil {
			t.Errorf("%s: %d is accepted", b.what, b.limit+1)
		}
		if err := b.try(b.limit); err != nil {
			t.Errorf("%s: %d is refused: %.300v", b.what, b.limit, err)
		}
	}
}

func letters(n int) string { return strings.Repeat("a", n) }

func padded(text string, size int) string { return text + strings.Repeat(" ", size-len(text)) }

func unless(accepted bool, why string) error {
	if accepted {
		return nil
	}
	return errors.New(why)
}

func TestValuesAtTheirLimits(t *testing.T) {
	t.Parallel()
	parse := func(kind, value string) error {
		_, err := schedule.Parse(kind, value, "")
		return err
	}
	tryBoundaries(t, []boundary{
		{"a request's id", 128, func(n int) error { return unless(ipc.ValidID(letters(n)), "invalid") }},
		{"a folder", 64, func(n int) error { return ipc.CheckFolder(letters(n)) }},
		{"a chat's id", 256, func(n int) error { return group.CheckJID(letters(n)) }},
		{"a group's name", 1024, func(n int) error { return (&group.Group{Folder: "a", JID: "j", Name: letters(n)}).Check() }},
		{"a container config", 64 << 10, func(n int) error { return group.CheckConfig(padded("{}", n)) }},
		{"a prompt", 64 << 10, func(n int) error { return ipc.CheckTaskText(letters(n), "") }},
		{"a script", 64 << 10, func(n int) error { return ipc.CheckTaskText("", letters(n)) }},
		{"a schedule", 512, func(n int) error { return parse(schedule.Cron, padded("0", n-8)+" 9 * * *") }},
		{"an interval", 100 * 365 * 86_400_000, func(n int) error { return parse(schedule.Interval, strconv.Itoa(n)) }},
		{"arguments", 32, func(n int) error { return ipc.RunHarness{Args: make([]string, n)}.Check() }},
		{"global flags", 16, func(n int) error {
			return ipc.RunHarness{GlobalFlags: slices.Repeat([]string{"--json"}, n)}.Check()
		}},
		{"a recipient", 254, func(n int) error {
			return unless(google.IsMailbox(letters(n-len("@example.org"))+"@example.org"), "invalid")
		}},
		{"a secret", 16 << 10, func(n int) error {
			_, err := secrets.Parse(secrets.Maps, []byte(letters(n)))
			return err
		}},
		{"the settings file", 64 << 10, func(n int) error {
			path := filepath.Join(t.TempDir(), "env")
			expect.OK(t, os.WriteFile(path, []byte(strings.Repeat("\n", n)), 0o600))
			_, err := settings.ReadFile(path)
			return err
		}},
	})
}

func TestRequestsAtTheirLimits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ask := func(body ipc.Body) error {
		got := r.byFile("owner", body)
		return unless(got.outcome == ok, got.whole())
	}
	run := func(args ...string) error {
		result := r.Try(args...)
		return unless(result.Code == 0, result.Stderr)
	}
	shared := t.TempDir()
	allowlist := fmt.Sprintf(`{"allowedRoots":[{"path":%q}],"blockedPatterns":[],"nonMainReadOnly":true}`, shared)
	mounts := func(allowlistBytes, count, nameBytes int) error {
		expect.OK(t, os.WriteFile(r.MountAllowlist, []byte(padded(allowlist, allowlistBytes)), 0o600))
		args := []string{"mounts", "control", "--format", "json"}
		for i := range count {
			args = append(args, "--mount", fmt.Sprintf("%s:%0*d", shared, nameBytes, i))
		}
		return run(args...)
	}
	r.sim.Intercept(onRoutes(&simulator.Fault{Drop: true}))
	expect.Equal(t, r.byFile("owner", vehicle("flash")).outcome, "uncertain")
	r.sim.Intercept(nil)
	entries, err := filepath.Glob(filepath.Join(filepath.Dir(policyPath(r)), "command-*"))
	expect.OK(t, err)
	uncertain := strings.TrimPrefix(filepath.Base(entries[0]), "command-")[:12]

	tryBoundaries(t, []boundary{
		{"a task's id", 256, func(n int) error { return ask(daily(letters(n))) }},
		{"a continuation", 256, func(n int) error {
			return ask(with(daily(""), func(s *ipc.ScheduleTask) { s.ContinuationCycleID = letters(n) }))
		}},
		{"a finding", 1000, func(n int) error { return run("journal", "resolve", uncertain, letters(n)) }},
		{"a rule's hours", 100 * 365 * 24, func(n int) error {
			return run("rules", "add", "deny", "--control", "honk", "--for", fmt.Sprint(n, "h"))
		}},
		{"a preview", 10_000, func(n int) error {
			return run("tasks", "preview", "--cron", "* * * * *", "--count", strconv.Itoa(n))
		}},
		{"the mount allowlist", 64 << 10, func(n int) error { return mounts(n, 1, 2) }},
		{"additional mounts", 32, func(n int) error { return mounts(1024, n, 2) }},
		{"a mount's name", 255, func(n int) error { return mounts(1024, 1, n) }},
		{"reported chats", 10_000, func(n int) error {
			request := &pb.ReportChatsRequest{}
			for i := range n {
				request.Chats = append(request.Chats, &pb.Chat{Jid: strconv.Itoa(i), LastActivity: "2027-01-01T00:00:00Z"})
			}
			_, err := r.Admin.ReportChats(t.Context(), request)
			return err
		}},
	})
}
