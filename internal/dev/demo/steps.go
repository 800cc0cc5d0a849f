package demo

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// exitDenied is how an agent's command ends when the owner does not allow it.
const exitDenied = 4

func (s *session) control(folder, action string) step {
	id := ipc.NewID()
	file, err := ipc.Request{ID: id, Session: ipc.DefaultSession, Body: ipc.Vehicle{
		Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/" + action, Confirmation: new("Red:" + action),
	}}.Encode()
	s.check(err)
	return s.taskFile(folder, id, string(file))
}

func (s *session) expectPosts(want int) {
	if got := s.sim.Posts(); got != want {
		s.check(fmt.Errorf("the car has had %d commands, not %d", got, want))
	}
	s.say("  Commands that have reached the car: %d", want)
}

// firstID is the id of the first object in a command's JSON list.
func (r result) firstID() string {
	var list []struct {
		ID string `json:"id"`
	}
	if err := json.Unmarshal([]byte(r.output), &list); err != nil || len(list) == 0 {
		r.check(fmt.Errorf("%s: want a list with an id in:\n%s", r.step.shown, r.output))
		return ""
	}
	return list[0].ID
}

func (s *session) car() {
	s.say("\n1. A read")
	s.run(s.agent("family", "read", "status")).expect(0, "awake")

	s.say("\n2. A lock, confirmed by reading the car's state back")
	s.run(s.agent("family", "control", "lock")).expect(0, "lock confirmed")
	s.expectPosts(1)

	s.say("\n3. The same request twice: the second gets the first one's receipt")
	again := s.control("family", "lock")
	first := s.run(again).expect(0, `"result":true`)
	s.expectPosts(2)
	s.run(again).expect(0, first.output)
	s.expectPosts(2)

	s.say("\n4. A read-only chat can neither control the car nor find it")
	s.run(s.control("babysitter", "unlock")).expect(0, `"denied"`)
	s.run(s.agent("babysitter", "read", "location")).expect(exitDenied)
	s.runQuietly(s.agent("babysitter", "read", "state")).expect(0, "battery_level").
		expectNone(s.sim.Locations()...)
	s.runQuietly(s.agent("parents", "read", "state")).expect(0, "latitude")
	s.say("  The car's state holds its position when the parents read it, and none when the babysitter does.")
	s.expectPosts(2)

	s.crash()
}

func (s *session) crash() {
	s.say("\n5. The authority is killed in mid-command")
	arrived, killed := make(chan struct{}, 1), make(chan struct{})
	s.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == "POST" {
			arrived <- struct{}{}
			<-killed
		}
		return nil
	})
	unlock := s.control("family", "unlock")
	s.say("  %s", unlock.shown)
	reply := s.start(unlock)
	if s.err == nil {
		select {
		case <-arrived:
			s.check(s.authority.Process.Kill())
		case <-time.After(stepTimeout):
			s.check(errors.New("the unlock never reached the car"))
		}
	}
	close(killed)
	s.sim.Intercept(nil)
	s.say("  The command has left when SIGKILL arrives. The authority starts again, and the bridge retries:")
	s.startAuthority()
	reply().show().expect(0, `"uncertain"`)
	s.expectPosts(3)
	s.run(s.owner("journal", "list", "--unresolved")).expect(0, "family", "unlock", "uncertain")
	id := s.runQuietly(s.owner("journal", "list", "--unresolved", "--json")).firstID()
	s.runQuietly(s.owner("journal", "resolve", id, "the car is unlocked")).expect(0, "resolved")
	s.say("  The owner looks at the car, and records the finding with authority journal resolve.")
}

func (s *session) harness() {
	// Without a working sandbox, step 7 would wait for a question that never
	// comes. Fail here instead, with the cause.
	if empty, err := heldfs.Ensure(filepath.Join(s.root, "probe")); err == nil {
		defer empty.Close()
		s.check(sandbox.Probe(s.ctx, sandbox.Spec{Workspace: empty}))
	}
	s.say("\n6. A harness subcommand that the owner has not listed is denied, and nobody is asked")
	s.run(s.agent("family", "harness", "run", sample.Name, "erase")).expect(exitDenied)

	s.say("\n7. A listed one waits for the owner, then runs in the sandbox")
	add := s.agent("family", "harness", "run", sample.Name, "add", "--", "milk; rm -rf x")
	s.say("  %s", add.shown)
	ran := s.start(add)
	id := s.waitFor(s.owner("approvals", "list", "--json"), "pending").firstID()
	s.run(s.owner("approvals", "list")).expect(0, "milk; rm -rf x")
	s.run(s.owner("approvals", "approve", id, "--always")).expect(0)
	s.say("  family's command ends:")
	ran().show().expect(0, "added to "+sample.Book)

	s.say("\n8. The answer was \"always\", so the next run needs nobody")
	s.run(s.agent("family", "harness", "run", sample.Name, "add", "--", "eggs")).expect(0, "added to "+sample.Book)
	book := filepath.Join(s.DataDir, "workspaces", "family", sample.Book)
	if s.contained {
		book = "/workspace/harness/" + sample.Book
	}
	cat := step{shown: "family$ cat " + book, argv: s.inContainer("family", "cat", book)}
	s.run(cat).expect(0, "milk; rm -rf x\neggs")
}

func (s *session) tasks() {
	if !s.contained {
		s.say("\nThe steps with tasks are left out: an agent trusts a snapshot only on a container's read-only mount.")
		return
	}
	s.say("\n9. An agent schedules two tasks, and sees them in its snapshot")
	now := time.Now().UTC().Format(time.RFC3339)
	s.run(s.agent("family", "tasks", "schedule", "--id", "bins", "--once", now,
		"--prompt", "Take out the bins")).expect(0)
	s.run(s.agent("family", "tasks", "schedule", "--id", "brief", "--cron", "0 7 1 1 *", "--timezone", "local",
		"--prompt", "Sum up the year")).expect(0)
	s.run(s.agent("family", "tasks", "list")).expect(0, "bins", "brief")

	s.say("\n10. Another group sees neither")
	s.run(s.agent("babysitter", "tasks", "list", "--json")).expect(0, "[]").expectNone("bins", "brief")

	s.say("\n11. A runner connects, and runs the task that is due. Its agent is cat, which repeats the prompt")
	runner := s.owner("tasks", "runner", "--", "cat")
	s.say("  %s", runner.shown)
	s.serve("runner.log", runner.argv...)
	s.waitFor(s.owner("tasks", "list"), "succeeded")
	s.run(s.agent("family", "tasks", "history", "bins")).expect(0, "succeeded", "Take out the bins")

	s.say("\n12. The other is cancelled, with a receipt")
	s.run(s.agent("family", "tasks", "cancel", "brief", "--json")).expect(0, `"cancelled"`, "observed_at")
}
