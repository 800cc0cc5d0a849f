package load_test

import (
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// gatewayOnly matches the conditions that the direct route cannot be in.
var gatewayOnly = regexp.MustCompile(`lookup|route is|gateway rule|no credential|rate limit|lost upstream`)

// showEverything prints all that a container can find outside the system's own files.
const showEverything = `env; cat /proc/*/environ /proc/*/cmdline; find /workspace /tmp "$HOME" -type f -exec cat {} +; true`

func TestTheStoredTokenDoesNotLeak(t *testing.T) {
	t.Parallel()
	r := newRig(t, withMetrics, func(r *rig) {
		r.LogLevel = slog.LevelDebug
		r.WithDirectTessie()
	})
	s := &search{rig: r, markers: markersOf(r), found: map[string]bool{}}
	s.standInForOwner()
	token, stored := r.sim.TessieToken(), filepath.Join(r.DataDir, state.AuthorityDir, "secret-tessie")
	expect.Says(t, strings.Join(s.markers[secret], " "), token)
	s.throughWhatAgentsRun(token, stored)

	for i, c := range conditions(s.sim) {
		if gatewayOnly.MatchString(c.name) {
			continue
		}
		s.condition = c.name
		end := c.begin(s.rig)
		s.throughCommand("doctor")
		read, control := s.byCall("owner", vehicle("battery")), s.byCall("owner", vehicle("lock"))
		expect.Equal(t, []string{c.name, read.outcome, control.outcome}, []string{c.name, c.read, c.control})
		if *long || i == 0 {
			s.askAll(everyRequest)
			expect.Equal(t, s.sim.Requests()[0].Header.Get("Authorization"), "Bearer "+token)
		}
		s.through("a read", read.whole(), forOwnerRead)
		s.through("a control", s.byFile("control", vehicle("lock")).whole(), forAgent)
		listed := s.Try("vehicles")
		s.through("the owner's list", listed.Stdout+listed.Stderr, append([]string{otherVehicle}, forOperator...))
		s.through("the metrics", s.metrics(), forNobody)
		end()
	}

	s.condition = "afterwards"
	for _, command := range []string{"status --json", "doctor --json", "secret list --json", "journal list --json", "log --json"} {
		s.throughCommand(strings.Fields(command)...)
	}
	expect.Equal(t, s.authority.Stop()+s.bridge.Stop(), 0)
	s.through("the programs' logs", s.authority.Output()+s.bridge.Output(), forOperator)
	var holders []string
	eachFile(r.Root, func(path string, _ fs.FileInfo) {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), token) {
			holders = append(holders, path)
		}
	})
	expect.Equal(t, holders, []string{stored})
}

// throughWhatAgentsRun looks for the token from a harness, a container and a task run.
func (s *search) throughWhatAgentsRun(token, stored string) {
	noToken := func(where, text string) {
		if strings.Contains(text, token) {
			s.t.Errorf("%s shows the token", where)
		}
	}
	harnessReads := func(path string) string {
		return s.byFile("owner", with(notes("show"), func(run *ipc.RunHarness) { run.GlobalFlags = []string{"--book=" + path} })).whole()
	}
	expect.Says(s.t, harnessReads("/proc/self/environ"), "PATH=")
	noToken("a harness", harnessReads("/proc/self/environ")+harnessReads(stored))

	// The container is shown the very directory that holds the store.
	expect.OK(s.t, os.WriteFile(filepath.Join(s.DataDir, "beside"), []byte("beside the store"), 0o600))
	seen := s.Run("exec", "owner", "--project", s.DataDir, "--", "sh", "-c", showEverything)
	expect.Says(s.t, seen, "beside the store", "NANOCLAW_")
	noToken("a container", seen)
	passed := s.Try("exec", "owner", "--env", "COPY=Bearer "+token, "--", "env")
	expect.Says(s.t, passed.Stderr, "a stored secret")
	noToken("exec --env", passed.Stdout+passed.Stderr)

	runner := s.Start(s.Command("authority", "tasks", "dispatch", "--", "sh", "-c", "cat; env; echo finished"))
	soon := time.Now().UTC().Add(2 * time.Second).Format("2006-01-02T15:04:05")
	task := ipc.ScheduleTask{TaskID: "soon", Prompt: "look around", ScheduleType: "once", ScheduleValue: soon}
	expect.Equal(s.t, s.byFile("owner", task).outcome, ok)
	expect.Eventually(s.t, "the task runs", func() bool { return strings.Contains(runner.Output(), "finished") })
	runner.Stop()
	expect.Says(s.t, runner.Output(), "look around", "NANOCLAW_")
	noToken("a task run", runner.Output())
}
