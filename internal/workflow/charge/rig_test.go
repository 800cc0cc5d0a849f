package charge

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	red  = simulator.OwnedVIN
	home = simulator.HomeAddress
	// There and back, near needs 30%, mill 90%, lake 98%, and coast more than two batteries.
	near, mill, lake, coast = "1 Near St, Elgin", "9 Mill Rd, Elgin", "2 Lake Rd, Elgin", "3 Coast Rd, Elgin"

	enrollmentID = "0123456789abcdef0123456789abcdef"
)

type (
	car  = simulator.Car
	life = simulator.Life
)

var asMain = gate.Request{Folder: workflowtest.Main}

// rig starts at 20:00, with Red charging at home, at 64% of a limit of 80%, and a phone connected.
type rig struct {
	*workflowtest.Rig
	*Charger
	t          *testing.T
	disconnect func()

	mu sync.Mutex
	// sent has each of charging's notices that the phone was handed, and others the broker's.
	sent, others []string
	// phoneSays is the phone's report on a notice.
	phoneSays notice.State
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Rig: workflowtest.New(t), t: t, phoneSays: notice.Submitted}
	for place, km := range map[string]float64{near: 25, mill: 100, lake: 110, coast: 300} {
		r.Google.AddPlace(place, km)
	}
	r.Until(20)
	r.plugIn()
	r.Charger = New(r.Host, r.Vehicles)
	r.connectPhone()
	t.Cleanup(func() { r.disconnect() })
	return r
}

// newRaised is a rig whose limit is raised to 90% for a trip to the mill tomorrow.
func newRaised(t *testing.T) *rig {
	r := newRig(t)
	r.trip("a", mill)
	r.expect("raised 90")
	return r
}

func (r *rig) connectPhone() {
	r.disconnect = r.ConnectPhone(func(n notice.Notice) notice.Outcome {
		r.mu.Lock()
		defer r.mu.Unlock()
		if n.Kind == workflowName {
			r.sent = append(r.sent, n.Text)
		} else {
			r.others = append(r.others, n.Text)
		}
		return notice.Outcome{State: r.phoneSays}
	})
}

func (r *rig) notices() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sent
}

// restart keeps nothing but the files.
func (r *rig) restart() {
	r.disconnect()
	r.Restart()
	r.Charger = New(r.Host, r.Vehicles)
	r.connectPhone()
}

var errCrash = errors.New("the process died")

// crashAt makes the process as good as dead at a boundary of the coming writes: 0 is before
// the first, 1 after it, 2 before the second, and so on. Only restart revives it.
func (r *rig) crashAt(boundary int) {
	r.store.replace = func(name string, data []byte) error {
		if boundary -= 2; boundary >= -1 {
			expect.OK(r.t, r.store.dir.Replace(name, data))
		}
		if boundary < 0 {
			return errCrash
		}
		return nil
	}
}

func (r *rig) edit(edit func(*car, *life)) { r.Garage.Edit(red, edit) }
func (r *rig) plugIn()                     { r.edit(func(c *car, _ *life) { c.ChargingState = "Charging" }) }
func (r *rig) setInApp(limit int)          { r.edit(func(c *car, _ *life) { c.ChargeLimit = limit }) }
func (r *rig) limit() int                  { return r.Tessie.Car(red).ChargeLimit }

// setByAgent is the main group's own control.
func (r *rig) setByAgent(limit int) error {
	_, err := r.Vehicles.Do(r.t.Context(), vehicle.Request{
		Request: gate.Request{Folder: workflowtest.Main, ID: ipc.NewID(), WrittenAt: time.Now()},
		Method:  http.MethodPost, Path: "/" + red + "/command/set_charge_limit",
		Query: map[string]string{"percent": strconv.Itoa(limit)}, Confirmation: new("Red:set_charge_limit"),
	})
	return err
}

// trip puts the blocks id-out and id-back in the calendar, from 09:00 to 15:00 tomorrow.
func (r *rig) trip(id, place string) { r.tripAt(id, place, r.Today(33)) }

func (r *rig) tripAt(id, place string, start time.Time) {
	at := func(hours time.Duration) time.Time { return start.Add(hours * time.Hour) }
	r.Google.Put(
		simulator.DriveBlock(id+"-out", "meeting_outbound", id, home, place, at(0), at(2)),
		simulator.DriveBlock(id+"-back", "meeting_return", id, place, home, at(4), at(6)))
}

func (r *rig) cancel(id string) {
	r.Google.Cancel(id + "-out")
	r.Google.Delete(id + "-back")
}

func (r *rig) poll() *ipc.ChargePoll {
	r.t.Helper()
	result, err := r.Poll(r.t.Context(), asMain)
	expect.OK(r.t, err)
	return result
}

// expect polls. want is Red's kind, or the reason for its hold, and then the limit that the car has.
func (r *rig) expect(want string) *ipc.ChargePoll {
	r.t.Helper()
	result := r.poll()
	item := result.Items[0]
	got := string(item.Kind)
	if item.Kind == ipc.ChargeHeld {
		got = item.Reason
	}
	expect.Equal(r.t, got+" "+strconv.Itoa(r.limit()), want)
	return result
}

func (r *rig) expectCounts(posts, notices int) {
	r.t.Helper()
	expect.Equal(r.t, []int{r.Tessie.Posts(), len(r.notices())}, []int{posts, notices})
}

func (r *rig) statePath() string {
	return r.store.dir.Join(fileName(statePrefix, "owner@chat.test", red, enrollmentID))
}

// files has the text of each of the workflow's files, by path.
func (r *rig) files() map[string]string {
	paths, err := filepath.Glob(r.store.dir.Join("charge-*"))
	expect.OK(r.t, err)
	texts := map[string]string{}
	for _, path := range paths {
		saved, err := os.ReadFile(path)
		expect.OK(r.t, err)
		texts[path] = string(saved)
	}
	return texts
}

func (r *rig) state() string { return r.files()[r.statePath()] }

// onPost answers each command with fault.
func (r *rig) onPost(fault *simulator.Fault) {
	r.Tessie.InterceptPath(setLimit, simulator.Always(fault))
}

// beforePost calls do at a poll's second vehicle list: its intent is stored, and its last check is to come.
func (r *rig) beforePost(do func()) {
	lists := 0
	r.Tessie.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Path == "/vehicles" {
			if lists++; lists == 2 {
				do()
			}
		}
		return nil
	})
}

// pollWithoutReadback ends the poll at its first readback, which spares the wait for
// a state that never shows the change. Any command is answered with fault.
func (r *rig) pollWithoutReadback(fault *simulator.Fault) {
	ctx, stop := context.WithCancel(r.t.Context())
	defer stop()
	posts := r.Tessie.Posts()
	r.Tessie.Intercept(func(request simulator.Request) *simulator.Fault {
		if strings.HasSuffix(request.Path, "/state") && r.Tessie.Posts() > posts {
			stop()
		} else if request.Method == http.MethodPost {
			return fault
		}
		return nil
	})
	_, _ = r.Poll(ctx, asMain)
	r.Tessie.Intercept(nil)
}

var acceptedOnly = &simulator.Fault{Body: `{"result":true}`}

// findings is what charging status shows.
func (r *rig) findings() (text string) {
	for _, f := range r.Diagnose() {
		text += string(f.Result) + " " + f.Detail + " " + f.Fix + "\n"
	}
	return text
}
