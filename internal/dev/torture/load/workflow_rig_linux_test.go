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
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/workflow"
)

const (
	meetingVenue  = "9 " + venueWord + " Rd, Elgin"
	errandVenue   = "3 " + errandWord + " Rd, Nairn"
	driveOrigin   = "5 " + originWord + " Rd, Forres"
	recipientMail = recipientWord + "@example.org"
)

// workflowRig is a host on an evening with every workflow in use, and a marker in each secret and each text.
type workflowRig struct {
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

func newWorkflowRig(t *testing.T, route settings.Route) *workflowRig {
	r := &workflowRig{allowed: shownIn(route), seen: map[[2]string]bool{}, received: map[string][]string{}}
	base := newRig(t, withMetrics, func(base *rig) {
		base.LogLevel, base.HomeAddress = slog.LevelDebug, "1 "+homeWord+" Rd, Keith"
		base.SetSecret("tessie", base.sim.TessieToken())
		base.Route = route
		base.Direct.Proxy = settings.Secret(strings.Replace(string(base.Direct.Proxy), "//", "//owner:"+proxyWord+"@", 1))
		roots, err := os.ReadFile(base.Direct.CertFile)
		base.Direct.CertFile = filepath.Join(base.Root, "roots.pem") // which outlasts the simulator
		expect.OK(t, err, os.WriteFile(base.Direct.CertFile, roots, 0o600))
		r.mailLogin = base.sim.ServeGoogle()
		r.google, r.garage, r.home = base.WithWorkflows(20)
		r.gmail = base.sim.ServeGmail(r.mailLogin)
		r.gmail.SetAccount(accountWord + "@example.org")
		base.SetSecret("gmail", r.mailLogin.AuthorizedUser())
	})
	r.search = &search{rig: base, found: map[string]bool{}}
	r.bot = r.PairPhone()
	for place, set := range map[string]func(simulator.Interceptor){
		atTessie: r.sim.Intercept, atCalendar: r.google.Calendar.Intercept, atRoutes: r.google.Routes.Intercept,
		atGmail: r.gmail.Intercept, atTokens: r.google.Tokens.Intercept, atTelegram: r.bot.Intercept,
		atGatewayAPI: r.sim.InterceptLookup, atProxy: r.sim.InterceptConnect,
	} {
		set(func(request simulator.Request) *simulator.Fault { return r.receive(place, request) })
	}
	r.plant()
	r.fillTomorrow()
	return r
}

// receive keeps a request for the search, and fails it if the condition says so.
func (r *workflowRig) receive(place string, request simulator.Request) (fault *simulator.Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failing != nil {
		fault = r.failing(place, request)
	}
	if place == atProxy {
		byHost := map[string]string{"gmail.googleapis.com:443": atProxyForMail, "api.telegram.org:443": atProxyForPhone}
		place = cmp.Or(byHost[request.Path], atProxy)
	}
	r.received[place] = append(r.received[place], fmt.Sprint(request))
	form, _ := url.ParseQuery(request.Body)
	switch mail := r.mailLogin.Secrets(); {
	case fault != nil:
		r.failures++
	case place == atTokens && form.Get("refresh_token") == mail[2]:
		return &simulator.Fault{Body: fmt.Sprintf(`{"access_token":%q,"expires_in":3599}`, mail[3])}
	}
	return fault
}

func (r *workflowRig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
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
func (r *workflowRig) fillTomorrow() {
	fromHome := map[string]float64{string(r.HomeAddress): 0, driveOrigin: 0, meetingVenue: venueKm, errandVenue: 85}
	for place, km := range fromHome {
		r.google.AddPlace(place, km)
	}
	at := func(hour int) time.Time { return workflow.HourOf(time.Now().In(r.home), 1, hour) }
	r.google.Put(
		event("errand", otherTitleWord, errandVenue+"; "+roomWord+"; https://meet.test/"+linkWord, at(12)),
		simulator.DriveBlock("block", "meeting_outbound", "other", driveOrigin, meetingVenue, at(17), at(18)),
	)
}

// beLate has Blue drive late to a new meeting, since each has only two messages. It returns the request for its email.
func (r *workflowRig) beLate() ipc.Workflow {
	r.google.Purge(fmt.Sprint("meeting", r.meetings))
	r.meetings++
	id, start := fmt.Sprint("meeting", r.meetings), time.Now().Add(10*time.Minute).Truncate(time.Minute)
	r.google.Put(
		event(id, titleWord, meetingVenue, start),
		simulator.DriveBlock("drive", "meeting_outbound", id, driveOrigin, meetingVenue, start.Add(-time.Hour), start),
	)
	r.garage.Navigate(simulator.SharedVIN, navigationWord, venueKm, start.Add(18*time.Minute))
	return ipc.Workflow{Type: ipc.TypeLate, Operation: "prepare", EventID: id, Recipient: recipientMail}
}

func (r *workflowRig) awaitCard(text string) simulator.Message {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), expect.Patience)
	defer cancel()
	card, err := r.bot.Await(ctx, func(m simulator.Message) bool { return strings.Contains(m.Text, text) })
	expect.OK(r.t, err)
	return card
}
