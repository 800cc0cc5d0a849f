package bridge_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/bridge"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestNothingIsClaimedWhileTheAuthorityIsDown(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	p := r.Bridge()
	r.served("a")
	r.authority.Kill()
	r.awaitOutput(p, "waiting for the authority")
	id := r.Send("a", ipc.NewID(), testbed.Share("later"))
	time.Sleep(200 * time.Millisecond)
	if len(r.names("a", "tasks")) != 1 {
		t.Error("the file was claimed")
	}
	r.Serve()
	r.wantOK(r.Reply("a", id))
}

func TestAControlCutShortByTheAuthoritysDeathIsUncertain(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.bridgeHere()
	posted, release := coretest.Hold(t, r.sim, "/share")
	id := r.Send("a", ipc.NewID(), testbed.Share("once"))
	<-posted
	r.authority.Kill()
	release()
	r.Serve()
	r.wantRefusal(r.Reply("a", id), refusal.Uncertain)
	if r.sim.Posts() != 1 {
		t.Errorf("%d POSTs", r.sim.Posts())
	}
}

// The control takes effect, its answer is lost, and by the time that it is
// delivered again the authority no longer lets its group near the journal.
func TestNoRefusalOfASecondDeliveryHidesAnEffect(t *testing.T) {
	t.Parallel()
	for code, change := range map[refusal.Code]func(*rig){
		refusal.Disabled:      func(r *rig) { r.TessieEnabled = false },
		refusal.Denied:        func(r *rig) { r.InstallPolicy(testbed.Policy) },
		refusal.Policy:        func(r *rig) { r.InstallPolicy("{") },
		refusal.PolicyVersion: func(r *rig) { r.InstallPolicy(`{"schema_version":9}`) },
	} {
		t.Run(string(code), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "a")
			p := r.Bridge()
			posted, release := coretest.Hold(t, r.sim, "/share")
			id := r.Send("a", ipc.NewID(), testbed.Share("once"))
			<-posted
			// Either the same bridge repeats the call, or the next one does.
			r.authority.Kill()
			if code != refusal.Disabled {
				p.Kill()
				r.bridgeHere()
			}
			release()
			change(r)
			r.Serve()
			r.wantRefusal(r.Reply("a", id), refusal.Uncertain)
			r.wantRefusal(r.Ask("a", testbed.Share("new")), code)
			expect.Equal(t, r.sim.Posts(), 1)
		})
	}
}

// killedWith leaves a claim of a read or control in the spool, and returns its name's parts.
func (r *rig) killedWith(id string, body ipc.Vehicle) []string {
	r.t.Helper()
	p := r.Bridge()
	fetching, release := coretest.Hold(r.t, r.sim, "/vehicles")
	r.Send("a", id, body)
	<-fetching
	p.Kill()
	r.authority.Kill()
	release()
	r.Serve()
	return strings.Split(filepath.Base(r.spooled()[0]), ".")
}

func TestWhatAKilledBridgeLeavesIsTakenUp(t *testing.T) {
	t.Parallel()
	denial := `{"schema_version":1,"error":{"code":"denied","message":"` + refusal.Denied.Message() + `"}}`
	for name, c := range map[string]struct {
		claim   bool
		age     time.Duration
		staged  *string
		refusal refusal.Code
	}{
		"a claim":                     {claim: true},
		"a claim that has grown old":  {claim: true, age: time.Minute, refusal: refusal.Expired},
		"a claim and half a reply":    {claim: true, staged: new(denial[:20])},
		"a claim and an unseen reply": {claim: true, staged: &denial},
		"a reply":                     {staged: &denial, refusal: refusal.Denied},
		"a reply that lost its bytes": {staged: new(""), refusal: refusal.Uncertain},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, id := newRig(t, "a"), ipc.NewID()
			parts := r.killedWith(id, testbed.Share("x"))
			claim := filepath.Join(r.spool(), strings.Join(parts, "."))
			if c.staged != nil {
				name := strings.Join([]string{parts[0], "default", id, "reply"}, ".")
				expect.OK(t, os.WriteFile(filepath.Join(r.spool(), name), []byte(*c.staged), 0o600))
			}
			parts[1] = strconv.FormatInt(time.Now().Add(-c.age).UnixNano(), 10)
			if c.claim {
				expect.OK(t, os.Rename(claim, filepath.Join(r.spool(), strings.Join(parts, "."))))
			} else {
				expect.OK(t, os.Remove(claim))
			}

			r.bridgeHere()
			posts := 0
			if reply := r.Reply("a", id); c.refusal == "" {
				r.wantOK(reply)
				posts = 1
			} else {
				r.wantRefusal(reply, c.refusal)
			}
			r.awaitEmptySpool()
			if r.sim.Posts() != posts || expect.Exists(r.ReplyPath("a", id)) {
				t.Errorf("%d POSTs", r.sim.Posts())
			}
		})
	}
}

func TestAClaimDoesNotOutliveItsGroup(t *testing.T) {
	t.Parallel()
	r, id := newRig(t, "a"), ipc.NewID()
	r.killedWith(id, battery)
	const staged = "0.default.other.reply"
	expect.OK(t, os.WriteFile(filepath.Join(r.spool(), staged), []byte(`{"schema_version":1,"data":"private"}`), 0o600))
	r.Run("group", "remove", "a")
	expect.OK(t, os.RemoveAll(r.path(".removed"))) // which frees the inode for the next directory
	r.AddGroup("a", "trusted")
	r.bridgeHere()
	r.served("a")
	r.awaitEmptySpool()
	if len(r.names("a", "input-default")) > 0 || len(r.names("errors")) != 1 {
		t.Errorf("the new chat got %v; errors holds %v", r.names("a", "input-default"), r.names("errors"))
	}
}

func TestKillsLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a", "b")
	random := rand.New(rand.NewPCG(1, 2))
	controls, reads := map[string]string{}, map[string]string{}
	for range 15 {
		p := r.Bridge()
		r.served("a")
		for _, folder := range []string{"a", "b", "a", "b"} {
			id := ipc.NewID()
			controls[r.Send(folder, id, testbed.Share(id))], reads[r.Send(folder, ipc.NewID(), ipc.Policy{})] = folder, folder
		}
		time.Sleep(time.Duration(random.IntN(4000)) * time.Microsecond)
		p.Kill()
	}
	r.Bridge()
	for id, folder := range controls {
		r.wantOK(r.Reply(folder, id))
		if r.sim.Effects(id) != 1 {
			t.Errorf("%s had %d effects", id, r.sim.Effects(id))
		}
	}
	for id, folder := range reads {
		r.wantOK(r.Reply(folder, id))
	}
	r.awaitEmptySpool()
}

func TestAStopAnswersWhatIsUnderWayAndTakesNoMore(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	p := r.Bridge()
	posted, release := coretest.Hold(t, r.sim, "/share")
	id := r.Send("a", ipc.NewID(), testbed.Share("first"))
	<-posted
	expect.OK(t, p.Process.Signal(syscall.SIGTERM))
	time.Sleep(500 * time.Millisecond)
	r.Send("a", ipc.NewID(), testbed.Share("second"))
	time.Sleep(100 * time.Millisecond)
	release()
	if code := p.Exit(); code != 0 || !expect.Exists(r.ReplyPath("a", id)) || len(r.names("a", "tasks")) != 1 || len(r.spooled()) > 0 {
		t.Errorf("exit %d, with %v waiting and %v spooled", code, r.names("a", "tasks"), r.spooled())
	}
}

func TestASecondBridgeIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.Bridge()
	r.served("a")
	if second := r.Bridge(); second.Exit() != 1 || !strings.Contains(second.Output(), "another bridge serves "+r.IPCDir) {
		t.Errorf("the second said %s", second.Output())
	}
	r.served("a")
}

func TestItMayStartFirstAndTellsSystemd(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	systemd, err := net.ListenPacket("unixgram", filepath.Join(h.Root, "notify"))
	expect.OK(t, err)
	defer systemd.Close()
	cmd := h.Command("ipc-bridge", "serve")
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+systemd.LocalAddr().String())
	h.Start(cmd)
	expect.OK(t, systemd.SetDeadline(time.Now().Add(expect.Patience)))
	message := make([]byte, 64)
	if n, _, err := systemd.ReadFrom(message); string(message[:n]) != "READY=1" {
		t.Fatalf("got %q, %v", message[:n], err)
	}
	h.Serve()
	h.AddGroup("a", "main")
	if reply := h.Ask("a", ipc.Policy{}); reply.Error == nil || reply.Error.Code != refusal.Disabled {
		t.Errorf("got %+v", reply)
	}
}

func TestItServesAnIPCDirectoryThatWasMadeAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.LogLevel = slog.LevelInfo
	p := r.Bridge()
	r.served("a")
	for i := range 3 {
		old := fmt.Sprint(r.IPCDir, i)
		expect.OK(t, os.Rename(r.IPCDir, old))
		if i > 0 {
			expect.Eventually(t, "it is deleted", func() bool { return os.RemoveAll(old) == nil })
		}
		expect.Eventually(t, "the authority makes it again", func() bool { return expect.Exists(r.path("a", "tasks")) })
		r.wantOK(r.Ask("a", testbed.Share(old)))
	}

	// Each successor is confined as the first was.
	confinements := regexp.MustCompile(`confinement=.*`).FindAllString(p.Output(), -1)
	expect.Equal(t, confinements, slices.Repeat(confinements[:1], 4))
	expect.Equal(t, p.Stop(), 0)
	r.wantNoBridge()
}

func TestItReconnectsWhenTheRunDirectoryWasMadeAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	p := r.Bridge()
	r.served("a")
	// First the authority listens again by itself, and then a new one starts.
	expect.OK(t, os.RemoveAll(r.RunDir))
	expect.Eventually(t, "the authority listens again", func() bool { return expect.Exists(r.AgentSocket()) })
	r.served("a")
	r.authority.Kill()
	expect.OK(t, os.RemoveAll(r.RunDir))
	r.Serve()
	r.served("a")

	// A successor does not outlive the first process, however that ends.
	expect.OK(t, p.Process.Kill())
	r.wantNoBridge()
}

func (r *rig) wantNoBridge() {
	r.t.Helper()
	expect.Eventually(r.t, "the bridge's lock is free", func() bool {
		b, err := bridge.Open(r.Settings)
		if err == nil {
			b.Close()
		}
		return err == nil
	})
}

func TestAReplyThatAPowerCutLeftTornBecomesUncertain(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	const whole = `{"schema_version":1,"status":200,"data":null}`
	for id, saved := range map[string]string{"empty": "", "zeros": "\x00\x00\x00", "whole": whole} {
		expect.OK(t, os.WriteFile(r.ReplyPath("a", id), []byte(saved), 0o600))
	}
	r.bridgeHere()
	for _, id := range []string{"empty", "zeros"} {
		expect.Eventually(t, id+" is replaced", func() bool {
			saved, _ := os.ReadFile(r.ReplyPath("a", id))
			return len(saved) > 3
		})
		r.wantRefusal(r.Reply("a", id), refusal.Uncertain)
	}
	r.wantOK(r.Reply("a", "whole"))
}

func TestAClaimThatAPowerCutLeftTornIsUncertain(t *testing.T) {
	t.Parallel()
	r, id := newRig(t, "a"), ipc.NewID()
	r.killedWith(id, testbed.Share("x"))
	torn := `{"type":"tessie_request","requestId":"` + id + `","payload":{"sch`
	expect.OK(t, os.WriteFile(r.spooled()[0], []byte(torn), 0o600))
	r.bridgeHere()
	r.wantRefusal(r.Reply("a", id), refusal.Uncertain)
}
