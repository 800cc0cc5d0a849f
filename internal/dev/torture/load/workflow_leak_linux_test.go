package load_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

var (
	summary    = ipc.Workflow{Type: ipc.TypeBrief, Operation: "summary"}
	chargePoll = ipc.Workflow{Type: ipc.TypeCharge, Operation: "poll"}
	latePoll   = ipc.Workflow{Type: ipc.TypeLate, Operation: "poll"}
)

func estimate(km float64) ipc.Workflow {
	departure := time.Now().Add(12 * time.Hour)
	return ipc.Workflow{
		Type: ipc.TypeCharge, Operation: "estimate", Vehicle: "Red", DistanceKm: &km, Departure: &departure,
	}
}

// ask searches the reply.
func (w *world) ask(folder string, body ipc.Body) answer {
	w.t.Helper()
	a, place := w.byFile(folder, body), elsewhere
	if asked, _ := body.(ipc.Workflow); folder == "owner" && asked.EventID+asked.ProposalID != "" && a.outcome == ok {
		place = proposalReply
	}
	w.in(place, fmt.Sprintf("the reply to %s's %+v", folder, body), a.whole())
	return a
}

// command searches the output of one of the owner's commands.
func (w *world) command(place, line string) string {
	w.t.Helper()
	result := w.Try(strings.Fields(line)...)
	if result.Code == 2 || result.Stdout+result.Stderr == "" {
		w.t.Errorf("%s: %s was not understood: %s", w.condition, line, result.Stderr)
	}
	w.in(place, line, result.Stdout+result.Stderr)
	return result.Stdout + result.Stderr
}

// propose returns the proposal's short id.
func (w *world) propose(prepare ipc.Workflow) string {
	w.t.Helper()
	text := w.ask("owner", prepare).whole()
	found := regexp.MustCompile(`"proposal_id":"(\w{12})`).FindStringSubmatch(text)
	if found == nil {
		w.t.Fatalf("%s: no proposal in %s", w.condition, text)
	}
	return found[1]
}

// useEverything runs each operation of each workflow.
func (w *world) useEverything(folder string, prepare ipc.Workflow) {
	for _, body := range []ipc.Body{
		prepare, summary, chargePoll, estimate(200), latePoll,
		ipc.Workflow{Type: ipc.TypeCharge, Operation: "status"}, ipc.Workflow{Type: ipc.TypeLate, Operation: "status"},
	} {
		w.ask(folder, body)
	}
}

// lookAsOwner searches the views that depend on how the providers are now.
func (w *world) lookAsOwner() {
	w.command(doctor, "doctor")
	w.command(chargingPlan, "charging plan")
	if *long {
		w.lookAtRecords()
	}
	w.in(elsewhere, "the metrics", w.metrics())
	var received map[string][]string
	w.locked(func() { received, w.received = w.received, map[string][]string{} })
	w.plant()
	for place, requests := range received {
		w.in(place, "what "+place+" received", strings.Join(requests, "\n"))
	}
}

func (w *world) lookAtRecords() {
	for line, place := range map[string]string{
		"status": elsewhere, "charging status": elsewhere, "telegram show": elsewhere, "secret list": elsewhere,
		"journal list": elsewhere, "tasks list": elsewhere, "rules list": elsewhere, "policy show": policyView,
		"log": elsewhere, "late status": lateStatus, "notices list": questions, "approvals list": questions,
	} {
		w.command(place, line+" --json")
		if *long {
			w.command(place, line)
		}
	}
}

func TestNoWorkflowLeaks(t *testing.T) {
	t.Parallel()
	for _, route := range []settings.Route{settings.RouteDirect, settings.RouteOneCLI} {
		t.Run(route.String(), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, route)
			w.whileAllIsWell()
			w.throughChildren()
			outages := w.outages(route)
			for _, o := range outages {
				w.during(o)
			}
			w.afterwards()
			w.checkAllSeen()
			count("leaks", "workflows, %s: %d texts (%.1f MiB) in %d conditions, searched for %d kinds of marker; "+
				"each was seen in its places, %d in all", route, w.texts, float64(w.bytes)/mebibyte, len(outages)+2,
				len(w.markers), len(w.seen))
		})
	}
}

func (w *world) whileAllIsWell() {
	w.condition = "all is well"
	expect.Says(w.t, w.ask("owner", chargePoll).whole(), `"changed":1`)
	prepare := w.beLate()
	id := w.propose(prepare)
	w.Run("rules", "add", "ask", "--control", "share")
	shared := w.Send("owner", ipc.NewID(), vehicle("share"))
	shareCard := w.awaitCard(destination)
	w.lookAtRecords()
	w.throughStores()
	w.bot.Press(testbed.PhoneUser, shareCard, "Once")
	reply := w.collect("owner", shared)
	expect.Equal(w.t, reply.outcome, ok)
	w.in(elsewhere, "the reply to share", reply.whole())

	w.bot.Press(testbed.PhoneUser, w.awaitCard(recipientMail), "Approve")
	w.awaitCard("approved. To take that back")
	w.bot.Say(testbed.PhoneUser, "/status")
	for _, folder := range []string{"control", "owner"} {
		w.useEverything(folder, prepare)
	}
	expect.Equal(w.t, len(w.gmail.Sent()), 1)
	w.in(elsewhere, "the answer to /status", w.awaitCard("Tasks").Text)
	for _, mistake := range []string{guestNameWord, "a" + recipientMail, recipientMail + "\n"} {
		w.ask("owner", with(prepare, func(p *ipc.Workflow) { p.Recipient = mistake }))
	}
	for _, folder := range []string{"control", "owner"} {
		w.ask(folder, ipc.Workflow{Type: ipc.TypeLate, Operation: "cancel", ProposalID: id})
	}
	w.lookAsOwner()
}

// throughChildren searches what a container, a task's run, a harness and the owner's own command are given.
func (w *world) throughChildren() {
	w.condition = "children run"
	seen := w.Run("exec", "owner", "--project", w.DataDir, "--", "sh", "-c", showEverything)
	expect.Says(w.t, seen, "NANOCLAW_", "vehicle_role")
	w.in(elsewhere, "a container", seen)
	for _, kind := range []string{tessieToken, mapsKey, botToken, calendarLogin, gmailLogin, gatewayKey} {
		for _, value := range w.planted[kind] {
			expect.Says(w.t, w.command(elsewhere, "exec owner --env COPY=is:"+value+" -- env"), "would give")
		}
	}

	w.Run("rules", "add", "allow", "--group", "owner", "--harness", sample.Name, "--subcommand", "show")
	environ := with(notes("show"), func(r *ipc.RunHarness) { r.GlobalFlags = []string{"--book=/proc/self/environ"} })
	expect.Says(w.t, w.ask("owner", environ).whole(), "PATH=")

	const agent = `cat /proc/*/environ | tr '\0' ' '; false`
	runner := w.Start(w.Command("authority", "tasks", "runner", "--", "sh", "-c", agent))
	task := with(daily("look"), func(s *ipc.ScheduleTask) { s.Script = `echo '{"wakeAgent":true}'` })
	expect.Equal(w.t, w.ask("owner", task).outcome, ok)
	w.Run("tasks", "run", "look")
	w.awaitCard(`"look"`)
	expect.Says(w.t, w.ask("owner", ipc.TaskHistory{TaskID: "look"}).whole(), "NANOCLAW_")
	w.command(elsewhere, "tasks show look")
	runner.Stop()
	w.in(elsewhere, "the runner's log", runner.Output())

	w.Run("telegram", "unpair")
	follower := w.Start(w.Command("authority", "notices", "follow", "--", "sh", "-c", "env >given.env; cat >>given"))
	w.AwaitChannel()
	w.command(elsewhere, "late cancel "+w.awaitGiven(w.propose(w.beLate())))
	follower.Stop()
	w.in(elsewhere, "the follower's log", follower.Output())
	w.pair()
	w.AwaitChannel()
}

// awaitGiven searches what the command for notices was given about a proposal, and returns its id.
func (w *world) awaitGiven(id string) string {
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(w.Root, name))
		return string(text)
	}
	testbed.Eventually(w.t, "the command has the notice", func() bool { return strings.Contains(read("given"), id) })
	w.in(noticeInput, "a notice", read("given"))
	w.in(ownersChildEnv, "the command's environment", read("given.env"))
	return id
}

// pair also has the bot connect at once, however long it meant to wait.
func (w *world) pair() {
	w.command(elsewhere, fmt.Sprint("telegram pair --user ", testbed.PhoneUser))
}

// outage is one hop failing in one way.
type outage struct {
	name  string
	fails func(place string, request simulator.Request) *simulator.Fault
	// reconnects is set if the fault is met only by a new connection.
	reconnects bool
}

func (w *world) outages(route settings.Route) (all []outage) {
	// Each failure holds every marker, as if its peer knew them all.
	planted := strings.Join(slices.Concat(slices.Collect(maps.Values(w.planted))...), " ")
	body := fmt.Sprintf(`{"ok":false,"error":%q,"error_description":%[1]q,"description":%[1]q,%[1]q:1}`, planted)
	faults := []struct {
		name string
		*simulator.Fault
	}{
		{"401", &simulator.Fault{Status: 401, Body: body}},
		{"500", &simulator.Fault{Status: 500, Body: body}},
		{"a torn answer", &simulator.Fault{Drop: true, Raw: "HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n" + body}},
		{"JSON that breaks off", &simulator.Fault{Body: body[:len(body)-1]}},
		{"a bad status line", &simulator.Fault{Drop: true, Raw: planted + "\r\n\r\n"}},
		{"a redirect", &simulator.Fault{Status: 302, Header: http.Header{"Location": {"/" + errorMarker}}, Body: body}},
	}
	// The sending comes first, while the hour still has room for the notice before it.
	hops := [][2]string{
		{atGmail, "/send"}, {atGmail}, {atCalendar}, {atRoutes}, {atTessie, simulator.OwnedVIN}, {atTessie},
		{atTokens}, {atTelegram}, {atProxy},
	}
	for i, hop := range hops {
		place, path := hop[0], hop[1]
		if place == atTokens && route == settings.RouteOneCLI {
			place = atGatewayAPI
		}
		for j, fault := range faults {
			if !*long && j%3 != (i+int(route))%3 {
				continue
			}
			fails := func(at string, request simulator.Request) *simulator.Fault {
				switch {
				case at == place && strings.Contains(request.Path, path):
					return fault.Fault
				case place == atTokens && (at == atCalendar || at == atGmail): // which has the tokens refreshed
					return faults[0].Fault
				}
				return nil
			}
			reconnects := place == atTelegram || place == atProxy
			all = append(all, outage{fmt.Sprint(fault.name, " from ", place, path), fails, reconnects})
		}
	}
	return all
}

// during has the owner say yes to an email, and then uses everything while the outage lasts.
func (w *world) during(o outage) {
	w.condition = o.name
	prepare := w.beLate()
	yes := &pb.AnswerApprovalRequest{Id: w.propose(prepare), Answer: pb.Answer_ANSWER_ONCE}
	_, err := w.Admin.AnswerApproval(w.t.Context(), yes)
	expect.OK(w.t, err)
	w.locked(func() { w.failing, w.failures = o.fails, 0 })
	if o.reconnects {
		w.sim.CloseTunnels()
		w.pair()
		w.command(elsewhere, "telegram pair")
	}
	w.useEverything("owner", prepare)
	w.lookAsOwner()
	w.locked(func() {
		if w.failing = nil; w.failures == 0 {
			w.t.Errorf("%s: no request met the fault", o.name)
		}
	})
}

func (w *world) afterwards() {
	w.condition = "the proxy is dead"
	prepare := w.beLate()
	w.sim.Close()
	w.useEverything("owner", prepare)
	w.lookAsOwner()
	w.lookAtRecords()
	for _, folder := range folders {
		snapshot := answerOf(w.Agent.Snapshot(w.t.Context(), &pb.SnapshotRequest{Group: folder}))
		w.in(elsewhere, "a snapshot", snapshot.whole())
	}

	w.condition = "afterwards"
	expect.Equal(w.t, w.bridge.Stop()+w.authority.Stop(), 0)
	expect.Says(w.t, w.authority.Output(), "level=DEBUG", "the Telegram bot has a fault", "connection refused")
	w.in(elsewhere, "the programs' logs", w.authority.Output()+w.bridge.Output())
	expect.Says(w.t, w.throughStores(), "charge-state-", "charge-notice-", ipc.AbilitiesFile)
}

// throughStores searches each file of the data directory and its name, and returns the names.
func (w *world) throughStores() (names string) {
	eachFile(w.DataDir, func(path string, info fs.FileInfo) {
		text, err := os.ReadFile(path)
		if !errors.Is(err, fs.ErrNotExist) {
			expect.OK(w.t, err)
		}
		place := info.Name() // a secret's file is a place of its own
		if strings.HasPrefix(place, state.DatabaseFile) {
			place = database
		} else if strings.HasSuffix(place, ".claim") {
			place = spool
		}
		w.in(place, path, path+string(text))
		names += path
	})
	return names
}
