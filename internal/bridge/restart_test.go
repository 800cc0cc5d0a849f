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
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestNothingIsClaimedWhileTheAuthorityIsDown(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	p := h.Bridge()
	h.served("a")
	h.authority.Kill()
	h.awaitOutput(p, "waiting for the authority")
	id := h.Send("a", ipc.NewID(), share("later"))
	time.Sleep(200 * time.Millisecond)
	if len(h.names("a", "tasks")) != 1 {
		t.Error("the file was claimed")
	}
	h.Serve()
	h.wantOK(h.Reply("a", id))
}

func TestAControlCutShortByTheAuthoritysDeathIsUncertain(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.bridgeHere()
	posted, release := h.hold("/share")
	id := h.Send("a", ipc.NewID(), share("once"))
	<-posted
	h.authority.Kill()
	release()
	h.Serve()
	h.wantRefusal(h.Reply("a", id), refusal.Uncertain)
	if h.tessie.Posts() != 1 {
		t.Errorf("%d POSTs", h.tessie.Posts())
	}
}

// The control takes effect, its answer is lost, and by the time that it is
// delivered again the authority no longer lets its group near the journal.
func TestNoRefusalOfASecondDeliveryHidesAnEffect(t *testing.T) {
	t.Parallel()
	for code, change := range map[refusal.Code]func(*host){
		refusal.Disabled:      func(h *host) { h.TessieEnabled = false },
		refusal.Denied:        func(h *host) { h.InstallPolicy(testbed.Policy) },
		refusal.Policy:        func(h *host) { h.InstallPolicy("{") },
		refusal.PolicyVersion: func(h *host) { h.InstallPolicy(`{"schema_version":9}`) },
	} {
		t.Run(string(code), func(t *testing.T) {
			t.Parallel()
			h := newHost(t, "a")
			p := h.Bridge()
			posted, release := h.hold("/share")
			id := h.Send("a", ipc.NewID(), share("once"))
			<-posted
			// Either the same bridge repeats the call, or the next one does.
			h.authority.Kill()
			if code != refusal.Disabled {
				p.Kill()
				h.bridgeHere()
			}
			release()
			change(h)
			h.Serve()
			h.wantRefusal(h.Reply("a", id), refusal.Uncertain)
			h.wantRefusal(h.Ask("a", share("new")), code)
			expect.Equal(t, h.tessie.Posts(), 1)
		})
	}
}

// killedWith leaves a claim of a read or control in the spool, and returns its name's parts.
func (h *host) killedWith(id string, body ipc.Vehicle) []string {
	h.t.Helper()
	p := h.Bridge()
	fetching, release := h.hold("/vehicles")
	h.Send("a", id, body)
	<-fetching
	p.Kill()
	h.authority.Kill()
	release()
	h.Serve()
	return strings.Split(filepath.Base(h.spooled()[0]), ".")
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
			h, id := newHost(t, "a"), ipc.NewID()
			parts := h.killedWith(id, share("x"))
			claim := filepath.Join(h.spool(), strings.Join(parts, "."))
			if c.staged != nil {
				name := strings.Join([]string{parts[0], "default", id, "reply"}, ".")
				expect.OK(t, os.WriteFile(filepath.Join(h.spool(), name), []byte(*c.staged), 0o600))
			}
			parts[1] = strconv.FormatInt(time.Now().Add(-c.age).UnixNano(), 10)
			if c.claim {
				expect.OK(t, os.Rename(claim, filepath.Join(h.spool(), strings.Join(parts, "."))))
			} else {
				expect.OK(t, os.Remove(claim))
			}

			h.bridgeHere()
			posts := 0
			if reply := h.Reply("a", id); c.refusal == "" {
				h.wantOK(reply)
				posts = 1
			} else {
				h.wantRefusal(reply, c.refusal)
			}
			h.awaitEmptySpool()
			if h.tessie.Posts() != posts || exists(h.ReplyPath("a", id)) {
				t.Errorf("%d POSTs", h.tessie.Posts())
			}
		})
	}
}

func TestAClaimDoesNotOutliveItsGroup(t *testing.T) {
	t.Parallel()
	h, id := newHost(t, "a"), ipc.NewID()
	h.killedWith(id, battery)
	const staged = "0.default.other.reply"
	expect.OK(t, os.WriteFile(filepath.Join(h.spool(), staged), []byte(`{"schema_version":1,"data":"private"}`), 0o600))
	h.Run("group", "remove", "a")
	expect.OK(t, os.RemoveAll(h.path(".removed"))) // which frees the inode for the next directory
	h.AddGroup("a", "trusted")
	h.bridgeHere()
	h.served("a")
	h.awaitEmptySpool()
	if len(h.names("a", "input-default")) > 0 || len(h.names("errors")) != 1 {
		t.Errorf("the new chat got %v; errors holds %v", h.names("a", "input-default"), h.names("errors"))
	}
}

func TestKillsLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a", "b")
	random := rand.New(rand.NewPCG(1, 2))
	controls, reads := map[string]string{}, map[string]string{}
	for range 15 {
		p := h.Bridge()
		h.served("a")
		for _, folder := range []string{"a", "b", "a", "b"} {
			id := ipc.NewID()
			controls[h.Send(folder, id, share(id))], reads[h.Send(folder, ipc.NewID(), ipc.Policy{})] = folder, folder
		}
		time.Sleep(time.Duration(random.IntN(4000)) * time.Microsecond)
		p.Kill()
	}
	h.Bridge()
	for id, folder := range controls {
		h.wantOK(h.Reply(folder, id))
		if h.tessie.Effects(id) != 1 {
			t.Errorf("%s had %d effects", id, h.tessie.Effects(id))
		}
	}
	for id, folder := range reads {
		h.wantOK(h.Reply(folder, id))
	}
	h.awaitEmptySpool()
}

func TestAStopAnswersWhatIsUnderWayAndTakesNoMore(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	p := h.Bridge()
	posted, release := h.hold("/share")
	id := h.Send("a", ipc.NewID(), share("first"))
	<-posted
	expect.OK(t, p.Process.Signal(syscall.SIGTERM))
	time.Sleep(500 * time.Millisecond)
	h.Send("a", ipc.NewID(), share("second"))
	time.Sleep(100 * time.Millisecond)
	release()
	if code := p.Exit(); code != 0 || !exists(h.ReplyPath("a", id)) || len(h.names("a", "tasks")) != 1 || len(h.spooled()) > 0 {
		t.Errorf("exit %d, with %v waiting and %v spooled", code, h.names("a", "tasks"), h.spooled())
	}
}

func TestASecondBridgeIsRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.Bridge()
	h.served("a")
	if second := h.Bridge(); second.Exit() != 1 || !strings.Contains(second.Output(), "another bridge serves "+h.IPCDir) {
		t.Errorf("the second said %s", second.Output())
	}
	h.served("a")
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
	expect.OK(t, systemd.SetDeadline(time.Now().Add(testbed.Patience)))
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
	h := newHost(t, "a")
	h.LogLevel = slog.LevelInfo
	p := h.Bridge()
	h.served("a")
	for i := range 3 {
		old := fmt.Sprint(h.IPCDir, i)
		expect.OK(t, os.Rename(h.IPCDir, old))
		if i > 0 {
			testbed.Eventually(t, "it is deleted", func() bool { return os.RemoveAll(old) == nil })
		}
		testbed.Eventually(t, "the authority makes it again", func() bool { return exists(h.path("a", "tasks")) })
		h.wantOK(h.Ask("a", share(old)))
	}

	// Each successor is confined as the first was.
	confinements := regexp.MustCompile(`confinement=.*`).FindAllString(p.Output(), -1)
	expect.Equal(t, confinements, slices.Repeat(confinements[:1], 4))
	expect.Equal(t, p.Stop(), 0)
	h.wantNoBridge()
}

func TestItReconnectsWhenTheRunDirectoryWasMadeAgain(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	p := h.Bridge()
	h.served("a")
	// First the authority listens again by itself, and then a new one starts.
	expect.OK(t, os.RemoveAll(h.RunDir))
	testbed.Eventually(t, "the authority listens again", func() bool { return exists(h.AgentSocket()) })
	h.served("a")
	h.authority.Kill()
	expect.OK(t, os.RemoveAll(h.RunDir))
	h.Serve()
	h.served("a")

	// A successor does not outlive the first process, however that ends.
	expect.OK(t, p.Process.Kill())
	h.wantNoBridge()
}

func (h *host) wantNoBridge() {
	h.t.Helper()
	testbed.Eventually(h.t, "the bridge's lock is free", func() bool {
		b, err := bridge.Open(h.Settings)
		if err == nil {
			b.Close()
		}
		return err == nil
	})
}

func TestAReplyThatAPowerCutLeftTornBecomesUncertain(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	const whole = `{"schema_version":1,"status":200,"data":null}`
	for id, saved := range map[string]string{"empty": "", "zeros": "\x00\x00\x00", "whole": whole} {
		expect.OK(t, os.WriteFile(h.ReplyPath("a", id), []byte(saved), 0o600))
	}
	h.bridgeHere()
	for _, id := range []string{"empty", "zeros"} {
		testbed.Eventually(t, id+" is replaced", func() bool {
			saved, _ := os.ReadFile(h.ReplyPath("a", id))
			return len(saved) > 3
		})
		h.wantRefusal(h.Reply("a", id), refusal.Uncertain)
	}
	h.wantOK(h.Reply("a", "whole"))
}

func TestAClaimThatAPowerCutLeftTornIsUncertain(t *testing.T) {
	t.Parallel()
	h, id := newHost(t, "a"), ipc.NewID()
	h.killedWith(id, share("x"))
	torn := `{"type":"tessie_request","requestId":"` + id + `","payload":{"sch`
	expect.OK(t, os.WriteFile(h.spooled()[0], []byte(torn), 0o600))
	h.bridgeHere()
	h.wantRefusal(h.Reply("a", id), refusal.Uncertain)
}
