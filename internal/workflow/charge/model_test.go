package charge

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/workflow"
)

var (
	long = flag.Bool("long", false, "run a year of evenings for each of 8 seeds")
	seed = flag.Uint64("seed", 1, "the first seed")
)

// trip is the model's own account of two blocks in the calendar.
type trip struct {
	id        string
	start     time.Time
	percent   int
	cancelled bool
}

func (t *trip) end() time.Time { return t.start.Add(6 * time.Hour) }

// model plays an owner, their calendar and bad luck. It judges the workflow by
// what reaches Tessie and the phone, and reads none of its files.
type model struct {
	*rig
	random *rand.Rand
	trips  []*trip
	epoch  int
	isHome bool
	counts map[string]int

	// These are since the last enrollment. A raised limit must wait for the trips in raisedFor,
	// and may wait for those in seen, which a poll with a mishap may have added.
	daily                  int
	changedByOwner, isLost bool
	raisedFor, seen        []*trip
	// told has the days with a notice.
	told map[string]bool

	postsMu sync.Mutex
	posts   []int
}

func TestMonthsOfEvenings(t *testing.T) {
	seeds, days := uint64(2), 75
	if *long {
		seeds, days = 8, 365
	}
	for s := *seed; s < *seed+seeds; s++ {
		t.Run(fmt.Sprint("seed ", s), func(t *testing.T) {
			m := &model{
				rig: newRig(t), random: rand.New(rand.NewPCG(s, 0)), isHome: true,
				counts: map[string]int{}, told: map[string]bool{},
			}
			// The clocks change within a month of the start, in Havana at midnight.
			m.SetHome([]string{"Europe/Berlin", "America/Havana"}[s%2])
			start := time.Date(m.Now().Year()+1, []time.Month{time.March, time.October}[s/2%2], 7, 23, 0, 0, 0, m.Home)
			m.Garage.Advance(start.Sub(m.Now()))
			m.enroll()
			for range days {
				m.liveADay()
			}
			t.Log(m.counts)
			for _, seen := range []string{"raise", "restore", "notice", "crash", "fault", "manual", "cancel", "move"} {
				if m.counts[seen] == 0 {
					t.Errorf("no %s ever happened", seen)
				}
			}
		})
	}
}

func (m *model) happens(percent int, name string) bool {
	happens := m.random.IntN(100) < percent
	if happens && name != "" {
		m.counts[name]++
	}
	return happens
}

// enroll is how the owner goes on after a hold. The poll that follows takes the baseline.
func (m *model) enroll() {
	m.epoch++
	m.daily, m.changedByOwner, m.isLost = 70+5*m.random.IntN(3), false, false
	m.raisedFor, m.seen = nil, nil
	m.setInApp(m.daily)
	m.Install(enrollmentID, fmt.Sprintf("%032x", m.epoch), "Asia/Tokyo", m.Home.String(),
		`percent":80`, fmt.Sprint(`percent":`, m.daily))
	m.pollAndJudge(false)
}

func (m *model) liveADay() {
	m.Until(7)
	m.meddle()
	m.pollAndJudge(true)
	m.park(m.happens(40, ""))
	m.Until(16)
	m.pollAndJudge(true)
	m.park(m.happens(90, ""))
	battery := 30 + m.random.IntN(40)
	m.edit(func(c *car, _ *life) { c.Battery = battery })
	if (m.changedByOwner || m.isLost) && m.happens(60, "enroll") {
		m.enroll()
	}
	if m.happens(65, "") {
		m.planTrip()
	}
	for _, hour := range []int{20, 23} {
		m.Until(hour)
		if m.happens(70, "") {
			m.plugIn()
		}
		m.pollAndJudge(true)
		m.meddle()
	}
	// The outbox's own hourly limit goes by the real clock.
	expect.OK(m.t, m.Core.DB.Write(func(tx *state.Tx) error {
		_, err := tx.Exec("DELETE FROM notices WHERE kind = ?", workflowName)
		return err
	}))
}

func (m *model) park(atHome bool) {
	m.isHome = atHome
	m.Garage.DriveTo(red, map[bool]float64{true: 0, false: 20}[atHome])
}

func (m *model) now() time.Time { return m.Now().In(m.Home) }

// planTrip gives tomorrow a trip, unless it has one.
func (m *model) planTrip() {
	if m.tomorrows() != nil {
		return
	}
	places := []string{near, mill, lake, coast}
	i := m.random.IntN(len(places))
	t := &trip{id: fmt.Sprint("t", len(m.trips)), percent: []int{30, 90, 98, 100}[i]}
	t.start = workflow.HourOf(m.now(), 1, 8+m.random.IntN(4))
	m.trips = append(m.trips, t)
	m.tripAt(t.id, places[i], t.start)
}

func (m *model) tomorrows() *trip { return m.onDayAfter(m.now()) }

func (m *model) onDayAfter(day time.Time) *trip {
	for _, t := range m.trips {
		if !t.cancelled && dayOf(t.start) == dayOf(workflow.HourOf(day, 1, 12)) {
			return t
		}
	}
	return nil
}

func (m *model) meddle() {
	if n := len(m.trips); n > 0 && !m.trips[n-1].cancelled && m.trips[n-1].start.After(m.Now()) {
		if t := m.trips[n-1]; m.happens(10, "cancel") {
			t.cancelled = true
			m.cancel(t.id)
		} else if m.onDayAfter(t.start) == nil && m.happens(10, "move") {
			t.start = workflow.HourOf(t.start, 1, 9)
			m.tripAt(t.id, map[int]string{30: near, 90: mill, 98: lake, 100: coast}[t.percent], t.start)
		}
	}
	if !m.happens(3, "manual") {
		return
	}
	m.changedByOwner = true
	if before := m.limit(); m.happens(50, "") {
		expect.OK(m.t, m.setByAgent(55), m.setByAgent(before))
	} else {
		m.setInApp(61)
	}
}

// pollAndJudge checks what a poll sent. After a poll with no mishap, it also checks that all that was due is done.
func (m *model) pollAndJudge(mayGoWrong bool) {
	before, notices := m.limit(), len(m.notices())
	isClean := true
	var onPost *simulator.Fault
	failReads := false
	switch {
	case !mayGoWrong:
	case m.happens(12, "crash"):
		isClean = false
		m.crashAt(m.random.IntN(8))
	case m.happens(8, "fault"):
		onPost = []*simulator.Fault{{Drop: true}, {Drop: true, Act: true}, {Body: `{"result":false}`}}[m.random.IntN(3)]
	case m.happens(10, "fault"):
		isClean, failReads = false, true
	}
	failing := []string{"/events", "/battery_health", "/location", "/vehicles"}[m.random.IntN(4)]
	intercept := func(request simulator.Request) *simulator.Fault {
		if request.Method == http.MethodPost {
			percent, _ := strconv.Atoi(request.Query.Get("percent"))
			m.postsMu.Lock()
			defer m.postsMu.Unlock()
			m.posts = append(m.posts, percent)
			return onPost
		}
		if failReads && strings.Contains(request.Path, failing) {
			return &simulator.Fault{Status: http.StatusInternalServerError, Body: "{}"}
		}
		return nil
	}
	m.Tessie.Intercept(intercept)
	m.Google.Calendar.Intercept(intercept)
	_, err := m.Poll(m.t.Context(), asMain)
	m.Tessie.Intercept(nil)
	if isClean {
		expect.OK(m.t, err)
	} else if !failReads {
		m.restart()
	}
	m.judgePosts(before, onPost != nil)
	m.judgeNotices(len(m.notices()) - notices)
	if isClean && !m.changedByOwner && !m.isLost {
		m.judgeLimit()
	} else if t := m.tomorrows(); t != nil && m.isEvening() && m.limit() != m.daily {
		m.seen = append(m.seen, t)
	}
}

func (m *model) failf(format string, args ...any) {
	m.t.Helper()
	m.t.Fatalf("at %s: %s\n%s", m.now(), fmt.Sprintf(format, args...), m.findings())
}

func (m *model) isEvening() bool { return m.now().Hour() >= 20 }

// isRestorationDue is the contract's rule, and ours for a car that stays away.
func (m *model) isRestorationDue(trips []*trip) bool {
	for _, t := range trips {
		if !t.cancelled && (t.end().After(m.Now()) || !m.isHome && m.Now().Sub(t.end()) < 24*time.Hour) {
			return false
		}
	}
	return true
}

func (m *model) judgePosts(limit int, areLost bool) {
	m.postsMu.Lock()
	defer m.postsMu.Unlock()
	tomorrows := m.tomorrows()
	for _, percent := range m.posts {
		switch {
		case m.changedByOwner:
			m.failf("%d%% was set against the owner's own limit", percent)
		case m.isLost || percent == limit:
			m.failf("%d%% was sent after a change that may have acted, or for a second time", percent)
		case percent == m.daily && m.isRestorationDue(m.raisedFor):
			m.counts["restore"]++
			m.raisedFor, m.seen = nil, nil
		case m.isEvening() && tomorrows != nil && percent == tomorrows.percent && percent > limit:
			m.counts["raise"]++
			m.raisedFor = append(m.raisedFor, tomorrows)
		default:
			m.failf("nothing called for a change from %d%% to %d%%", limit, percent)
		}
		limit, m.isLost = percent, areLost
	}
	m.posts = nil
}

func (m *model) judgeNotices(sent int) {
	for range sent {
		if today := dayOf(m.now()); m.told[today] || !m.isEvening() {
			m.failf("a second notice, or one outside the evening")
		}
		m.told[dayOf(m.now())] = true
		m.counts["notice"]++
	}
}

func (m *model) judgeLimit() {
	now, t := m.Tessie.Car(red), m.tomorrows()
	isNeeded := m.isEvening() && t != nil && t.percent > m.daily
	if now.ChargeLimit != m.daily && m.isRestorationDue(m.raisedFor) && m.isRestorationDue(m.seen) {
		m.failf("the limit is still %d%%, and not the daily %d%%", now.ChargeLimit, m.daily)
	}
	if isNeeded && now.ChargingState != "Disconnected" && max(now.ChargeLimit, now.Battery) < t.percent {
		m.failf("the limit is %d%%, and tomorrow needs %d%%", now.ChargeLimit, t.percent)
	}
	if isNeeded && now.ChargeLimit != m.daily {
		m.raisedFor = append(m.raisedFor, t)
	}
}
