package load_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/workflow"
)

const (
	meetingVenue  = "9 " + venueWord + " Rd, Elgin"
	errandVenue   = "3 " + errandWord + " Rd, Nairn"
	driveOrigin   = "5 " + originWord + " Rd, Forres"
	recipientMail = recipientWord + "@example.org"
)

// world is a host on an evening with every workflow in use, and a marker in each secret and each text.
type world struct {
	*search
	google *simulator.Google
	// mailLogin holds Gmail's credentials, which are not the calendar's.
	mailLogin *simulator.Google
	gmail     *simulator.Gmail
	garage    *simulator.Garage
	bot       *simulator.Telegram
	home      *time.Location
	meetings  int

	planted, allowed map[string][]string
	seen             map[[2]string]bool

	mu sync.Mutex
	// received has what the providers and proxies were sent, by place, since the last search.
	received map[string][]string
	failing  func(place string, request simulator.Request) *simulator.Fault
	failures int
}

func newWorld(t *testing.T, route settings.Route) *world {
	w := &world{allowed: shownIn(route), seen: map[[2]string]bool{}, received: map[string][]string{}}
	r := newRig(t, withMetrics, func(r *rig) {
		r.LogLevel, r.HomeAddress = slog.LevelDebug, "1 "+homeWord+" Rd, Keith"
		r.SetSecret("tessie", r.sim.TessieToken())
		r.Route = route
		r.Direct.Proxy = settings.Secret(strings.Replace(string(r.Direct.Proxy), "//", "//owner:"+proxyWord+"@", 1))
		roots, err := os.ReadFile(r.Direct.CertFile)
		r.Direct.CertFile = filepath.Join(r.Root, "roots.pem") // which outlasts the simulator
		expect.OK(t, err, os.WriteFile(r.Direct.CertFile, roots, 0o600))
		w.mailLogin = r.sim.ServeGoogle()
		w.google, w.garage, w.home = r.WithWorkflows(20)
		w.gmail = r.sim.ServeGmail(w.mailLogin)
		w.gmail.SetAccount(accountWord + "@example.org")
		r.SetSecret("gmail", w.mailLogin.AuthorizedUser())
	})
	w.search = &search{rig: r, found: map[string]bool{}}
	w.bot = w.PairPhone()
	for place, set := range map[string]func(simulator.Interceptor){
		atTessie: w.sim.Intercept, atCalendar: w.google.Calendar.Intercept, atRoutes: w.google.Routes.Intercept,
		atGmail: w.gmail.Intercept, atTokens: w.google.Tokens.Intercept, atTelegram: w.bot.Intercept,
		atGatewayAPI: w.sim.InterceptLookup, atProxy: w.sim.InterceptConnect,
	} {
		set(func(request simulator.Request) *simulator.Fault { return w.receive(place, request) })
	}
	w.plant()
	w.fillTomorrow()
	return w
}

// receive keeps a request for the search, and fails it if the condition says so.
func (w *world) receive(place string, request simulator.Request) (fault *simulator.Fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failing != nil {
		fault = w.failing(place, request)
	}
	if place == atProxy {
		byHost := map[string]string{"gmail.googleapis.com:443": atProxyForMail, "api.telegram.org:443": atProxyForPhone}
		place = cmp.Or(byHost[request.Path], atProxy)
	}
	w.received[place] = append(w.received[place], fmt.Sprint(request))
	form, _ := url.ParseQuery(request.Body)
	switch mail := w.mailLogin.Secrets(); {
	case fault != nil:
		w.failures++
	case place == atTokens && form.Get("refresh_token") == mail[2]:
		return &simulator.Fault{Body: fmt.Sprintf(`{"access_token":%q,"expires_in":3599}`, mail[3])}
	}
	return fault
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// event has a marker in each of its texts.
func event(id, name, place string, start time.Time) simulator.Event {
	return simulator.Event{
		ID: id, Title: name, Location: place, Start: start, End: start.Add(time.Hour),
		Description: descriptionWord, Organizer: organizerWord + "@example.org",
		Guests: []simulator.Guest{
			{Email: simulator.OwnerEmail, Response: "accepted"}, {Email: recipientMail},
			{Email: guestWord + "@example.org", Name: guestNameWord},
			{Email: "room@example.org", Name: roomWord, IsRoom: true},
		},
	}
}

// fillTomorrow gives Red a drive block and an ordinary event, for which it needs a higher limit.
func (w *world) fillTomorrow() {
	fromHome := map[string]float64{string(w.HomeAddress): 0, driveOrigin: 0, meetingVenue: venueKm, errandVenue: 85}
	for place, km := range fromHome {
		w.google.AddPlace(place, km)
	}
	at := func(hour int) time.Time { return workflow.HourOf(time.Now().In(w.home), 1, hour) }
	w.google.Put(
		event("errand", otherTitleWord, errandVenue+"; "+roomWord+"; https://meet.test/"+linkWord, at(12)),
		simulator.DriveBlock("block", "meeting_outbound", "other", driveOrigin, meetingVenue, at(17), at(18)),
	)
}

// beLate has Blue drive late to a new meeting, since each has only two messages. It returns the request for its email.
func (w *world) beLate() ipc.Workflow {
	w.google.Purge(fmt.Sprint("meeting", w.meetings))
	w.meetings++
	id, start := fmt.Sprint("meeting", w.meetings), time.Now().Add(10*time.Minute).Truncate(time.Minute)
	w.google.Put(
		event(id, titleWord, meetingVenue, start),
		simulator.DriveBlock("drive", "meeting_outbound", id, driveOrigin, meetingVenue, start.Add(-time.Hour), start),
	)
	w.garage.Navigate(simulator.SharedVIN, navigationWord, venueKm, start.Add(18*time.Minute))
	return ipc.Workflow{Type: ipc.TypeLate, Operation: "prepare", EventID: id, Recipient: recipientMail}
}

func (w *world) awaitCard(text string) simulator.Message {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), testbed.Patience)
	defer cancel()
	card, err := w.bot.Await(ctx, func(m simulator.Message) bool { return strings.Contains(m.Text, text) })
	expect.OK(w.t, err)
	return card
}
