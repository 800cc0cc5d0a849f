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
func (r *workflowRig) ask(folder string, body ipc.Body) answer {
	r.t.Helper()
	a, place := r.byFile(folder, body), elsewhere
	if asked, _ := body.(ipc.Workflow); folder == "owner" && asked.EventID+asked.ProposalID != "" && a.outcome == ok {
		place = proposalReply
	}
	r.in(place, fmt.Sprintf("the reply to %s's %+v", folder, body), a.whole())
	return a
}

// command searches the output of one of the owner's commands.
func (r *workflowRig) command(place, line string) string {
	r.t.Helper()
	result := r.Try(strings.Fields(line)...)
	if result.Code == 2 || result.Stdout+result.Stderr == "" {
		r.t.Errorf("%s: %s was not understood: %s", r.condition, line, result.Stderr)
	}
	r.in(place, line, result.Stdout+result.Stderr)
	return result.Stdout + result.Stderr
}

// propose returns the proposal's short id.
func (r *workflowRig) propose(prepare ipc.Workflow) string {
	r.t.Helper()
	text := r.ask("owner", prepare).whole()
	found := regexp.MustCompile(`"proposal_id":"(\w{12})`).FindStringSubmatch(text)
	if found == nil {
		r.t.Fatalf("%s: no proposal in %s", r.condition, text)
	}
	return found[1]
}

// useEverything runs each operation of each workflow.
func (r *workflowRig) useEverything(folder string, prepare ipc.Workflow) {
	for _, body := range []ipc.Body{
		prepare, summary, chargePoll, estimate(200), latePoll,
		ipc.Workflow{Type: ipc.TypeCharge, Operation: "status"}, ipc.Workflow{Type: ipc.TypeLate, Operation: "status"},
	} {
		r.ask(folder, body)
	}
}

// lookAsOwner searches the views that depend on how the providers are now.
func (r *workflowRig) lookAsOwner() {
	r.command(doctor, "doctor")
	r.command(chargingPlan, "charging plan")
	if *long {
		r.lookAtRecords()
	}
	r.in(elsewhere, "the metrics", r.metrics())
	var received map[string][]string
	r.locked(func() { received, r.received = r.received, map[string][]string{} })
	r.plant()
	for place, requests := range received {
		r.in(place, "what "+place+" received", strings.Join(requests, "\n"))
	}
}

func (r *workflowRig) lookAtRecords() {
	for line, place := range map[string]string{
		"status": elsewhere, "charging status": elsewhere, "telegram show": elsewhere, "secret list": elsewhere,
		"journal list": elsewhere, "tasks list": elsewhere, "rules list": elsewhere, "policy show": policyView,
		"log": elsewhere, "late status": lateStatus, "notices list": questions, "approvals list": questions,
	} {
		r.command(place, line+" --json")
		if *long {
			r.command(place, line)
		}
	}
}

func TestNoWorkflowLeaks(t *testing.T) {
	t.Parallel()
	for _, route := range []settings.Route{settings.RouteDirect, settings.RouteOneCLI} {
		t.Run(route.String(), func(t *testing.T) {
			t.Parallel()
			r := newWorkflowRig(t, route)
			r.whileAllIsWell()
			r.throughChildren()
			outages := r.outages(route)
			for _, o := range outages {
				r.during(o)
			}
			r.afterwards()
			r.checkAllSeen()
			count("leaks", "workflows, %s: %d texts (%.1f MiB) in %d conditions, searched for %d kinds of marker; "+
				"each was seen in its places, %d in all", route, r.texts, float64(r.bytes)/mebibyte, len(outages)+2,
				len(r.markers), len(r.seen))
		})
	}
}

func (r *workflowRig) whileAllIsWell() {
	r.condition = "all is well"
	expect.Says(r.t, r.ask("owner", chargePoll).whole(), `"changed":1`)
	prepare := r.beLate()
	id := r.propose(prepare)
	r.Run("rules", "add", "ask", "--control", "share")
	shared := r.Send("owner", ipc.NewID(), vehicle("share"))
	shareCard := r.awaitCard(destination)
	r.lookAtRecords()
	r.throughStores()
	r.bot.Press(testbed.PhoneUser, shareCard, "Once")
	reply := r.collect("owner", shared)
	expect.Equal(r.t, reply.outcome, ok)
	r.in(elsewhere, "the reply to share", reply.whole())

	r.bot.Press(testbed.PhoneUser, r.awaitCard(recipientMail), "Approve")
	r.awaitCard("approved. To take that back")
	r.bot.Say(testbed.PhoneUser, "/status")
	for _, folder := range []string{"control", "owner"} {
		r.useEverything(folder, prepare)
	}
	expect.Equal(r.t, len(r.gmail.Sent()), 1)
	r.in(elsewhere, "the answer to /status", r.awaitCard("Tasks").Text)
	for _, mistake := range []string{guestNameWord, "a" + recipientMail, recipientMail + "\n"} {
		r.ask("owner", with(prepare, func(p *ipc.Workflow) { p.Recipient = mistake }))
	}
	for _, folder := range []string{"control", "owner"} {
		r.ask(folder, ipc.Workflow{Type: ipc.TypeLate, Operation: "cancel", ProposalID: id})
	}
	r.lookAsOwner()
}

// throughChildren searches what a container, a task's run, a harness and the owner's own command are given.
func (r *workflowRig) throughChildren() {
	r.condition = "children run"
	seen := r.Run("exec", "owner", "--project", r.DataDir, "--", "sh", "-c", showEverything)
	expect.Says(r.t, seen, "NANOCLAW_", "vehicle_role")
	r.in(elsewhere, "a container", seen)
	for _, kind := range []string{tessieToken, mapsKey, botToken, calendarLogin, gmailLogin, gatewayKey} {
		for _, value := range r.planted[kind] {
			expect.Says(r.t, r.command(elsewhere, "exec owner --env COPY=is:"+value+" -- env"), "would give")
		}
	}

	r.Run("rules", "add", "allow", "--group", "owner", "--harness", sample.Name, "--subcommand", "show")
	environ := with(notes("show"), func(run *ipc.RunHarness) { run.GlobalFlags = []string{"--book=/proc/self/environ"} })
	expect.Says(r.t, r.ask("owner", environ).whole(), "PATH=")

	const agent = `cat /proc/*/environ | tr '\0' ' '; false`
	runner := r.Start(r.Command("authority", "tasks", "runner", "--", "sh", "-c", agent))
	task := with(daily("look"), func(s *ipc.ScheduleTask) { s.Script = `echo '{"wakeAgent":true}'` })
	expect.Equal(r.t, r.ask("owner", task).outcome, ok)
	r.Run("tasks", "run", "look")
	r.awaitCard(`"look"`)
	expect.Says(r.t, r.ask("owner", ipc.TaskHistory{TaskID: "look"}).whole(), "NANOCLAW_")
	r.command(elsewhere, "tasks show look")
	runner.Stop()
	r.in(elsewhere, "the runner's log", runner.Output())

	r.Run("telegram", "unpair")
	follower := r.Start(r.Command("authority", "notices", "follow", "--", "sh", "-c", "env >given.env; cat >>given"))
	r.AwaitChannel()
	r.command(elsewhere, "late cancel "+r.awaitGiven(r.propose(r.beLate())))
	follower.Stop()
	r.in(elsewhere, "the follower's log", follower.Output())
	r.pair()
	r.AwaitChannel()
}

// awaitGiven searches what the command for notices was given about a proposal, and returns its id.
func (r *workflowRig) awaitGiven(id string) string {
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(r.Root, name))
		return string(text)
	}
	expect.Eventually(r.t, "the command has the notice", func() bool { return strings.Contains(read("given"), id) })
	r.in(noticeInput, "a notice", read("given"))
	r.in(ownersChildEnv, "the command's environment", read("given.env"))
	return id
}

// pair also has the bot connect at once, however long it meant to wait.
func (r *workflowRig) pair() {
	r.command(elsewhere, fmt.Sprint("telegram pair --user ", testbed.PhoneUser))
}

// outage is one hop failing in one way.
type outage struct {
	name  string
	fails func(place string, request simulator.Request) *simulator.Fault
	// reconnects is set if the fault is met only by a new connection.
	reconnects bool
}

func (r *workflowRig) outages(route settings.Route) (all []outage) {
	// Each failure holds every marker, as if its peer knew them all.
	planted := strings.Join(slices.Concat(slices.Collect(maps.Values(r.planted))...), " ")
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
func (r *workflowRig) during(o outage) {
	r.condition = o.name
	prepare := r.beLate()
	yes := &pb.AnswerApprovalRequest{Id: r.propose(prepare), Answer: pb.Answer_ANSWER_ONCE}
	_, err := r.Admin.AnswerApproval(r.t.Context(), yes)
	expect.OK(r.t, err)
	r.locked(func() { r.failing, r.failures = o.fails, 0 })
	if o.reconnects {
		r.sim.CloseTunnels()
		r.pair()
		r.command(elsewhere, "telegram pair")
	}
	r.useEverything("owner", prepare)
	r.lookAsOwner()
	r.locked(func() {
		if r.failing = nil; r.failures == 0 {
			r.t.Errorf("%s: no request met the fault", o.name)
		}
	})
}

func (r *workflowRig) afterwards() {
	r.condition = "the proxy is dead"
	prepare := r.beLate()
	r.sim.Close()
	r.useEverything("owner", prepare)
	r.lookAsOwner()
	r.lookAtRecords()
	for _, folder := range folders {
		snapshot := answerOf(r.Agent.Snapshot(r.t.Context(), &pb.SnapshotRequest{Group: folder}))
		r.in(elsewhere, "a snapshot", snapshot.whole())
	}

	r.condition = "afterwards"
	expect.Equal(r.t, r.bridge.Stop()+r.authority.Stop(), 0)
	expect.Says(r.t, r.authority.Output(), "level=DEBUG", "the Telegram bot has a fault", "connection refused")
	r.in(elsewhere, "the programs' logs", r.authority.Output()+r.bridge.Output())
	expect.Says(r.t, r.throughStores(), "charge-state-", "charge-notice-", ipc.AbilitiesFile)
}

// throughStores searches each file of the data directory and its name, and returns the names.
func (r *workflowRig) throughStores() (names string) {
	eachFile(r.DataDir, func(path string, info fs.FileInfo) {
		text, err := os.ReadFile(path)
		if !errors.Is(err, fs.ErrNotExist) {
			expect.OK(r.t, err)
		}
		place := info.Name() // a secret's file is a place of its own
		if strings.HasPrefix(place, state.DatabaseFile) {
			place = database
		} else if strings.HasSuffix(place, ".claim") {
			place = spool
		}
		r.in(place, path, path+string(text))
		names += path
	})
	return names
}
