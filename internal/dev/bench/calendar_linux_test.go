package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// fillCalendar spreads meetings from two hours ahead to the end of tomorrow. Of each
// 20 events, two are the drives to a meeting and back. There are 20 venues.
func fillCalendar(google *simulator.Google, events int) {
	start, slot := time.Now().Add(2*time.Hour), 36*time.Hour/time.Duration(events)
	for i := range events {
		id, leg, venue := fmt.Sprint("event", i), fmt.Sprint("event", i/20*20+1), fmt.Sprint(i/20%20, " Mill Lane")
		from := start.Add(time.Duration(i) * slot).Truncate(time.Second)
		to := from.Add(slot / 2).Truncate(time.Second)
		switch i % 20 {
		case 0:
			google.AddPlace(venue, 1)
			google.Put(simulator.DriveBlock(id, "meeting_outbound", leg, simulator.HomeAddress, venue, from, to))
		case 2:
			google.Put(simulator.DriveBlock(id, "meeting_return", leg, venue, simulator.HomeAddress, from, to))
		default:
			google.Put(simulator.Event{
				ID: id, Title: "Planning", Location: venue, Description: strings.Repeat(brief, 3), Start: from, End: to,
				Guests: []simulator.Guest{{Email: simulator.OwnerEmail, Response: "accepted"}, {Email: simulator.MeetingGuest}},
			})
		}
	}
}

// withCalendar starts both programs after filling the calendar. The providers answer at
// once. They share this process, so their own work is in every time but the CPU's.
func (r *rig) withCalendar(google *simulator.Google) (events int) {
	events = 500 * *scale
	fillCalendar(google, events-2) // a late meeting and its drive may be there already
	r.authority, r.bridge = r.Serve(), r.Bridge()
	return events
}

// workflow completes f with its gRPC call and its task file.
func (r *rig) workflow(f feature, events int, request *pb.RunWorkflowRequest, file ipc.Workflow) feature {
	f.name, f.folder, f.file = fmt.Sprintf("%s, %d events", f.name, events), workflowtest.Main, always(file)
	f.grpc = func() (proto.Message, error) {
		request.Group, request.RequestId = f.folder, ipc.NewID()
		return r.Agent.RunWorkflow(r.b.Context(), request)
	}
	return f
}

func BenchmarkMorning(b *testing.B) {
	r := newRig(b)
	r.WithDirectTessie()
	google, _, _ := r.WithLateMeeting()
	events := r.withCalendar(google)
	const id, guest = simulator.MeetingID, simulator.MeetingGuest

	summary := feature{name: "The morning summary", want: "Red", words: "brief", tool: "morning_summary", arguments: "{}"}
	r.measure(r.workflow(summary, events, &pb.RunWorkflowRequest{Operation: &pb.RunWorkflowRequest_BriefSummary{}},
		ipc.Workflow{Type: ipc.TypeBrief, Operation: "summary"}))

	prepare := feature{
		name: "Preparing a late email", want: "pending", words: "late prepare --event-id " + id + " --recipient " + guest,
		tool: "running_late", arguments: `{"operation":"prepare","event_id":"` + id + `","recipient":"` + guest + `"}`,
	}
	call := &pb.RunWorkflowRequest_LatePrepare{LatePrepare: &pb.LatePrepare{EventId: id, Recipient: guest}}
	r.measure(r.workflow(prepare, events, &pb.RunWorkflowRequest{Operation: call},
		ipc.Workflow{Type: ipc.TypeLate, Operation: "prepare", EventID: id, Recipient: guest}))

	poll := feature{
		name: "A running-late poll", want: "held", words: "late poll", tool: "running_late", arguments: `{"operation":"poll"}`,
	}
	r.measure(r.workflow(poll, events, &pb.RunWorkflowRequest{Operation: &pb.RunWorkflowRequest_LatePoll{}},
		ipc.Workflow{Type: ipc.TypeLate, Operation: "poll"}))
}

func BenchmarkEvening(b *testing.B) {
	r := newRig(b)
	r.WithDirectTessie()
	google, _, _ := r.WithWorkflows(21)
	events := r.withCalendar(google)

	poll := feature{
		name: "A charging poll", want: "Red", words: "charging poll",
		tool: "calendar_charging", arguments: `{"operation":"poll"}`,
	}
	r.measure(r.workflow(poll, events, &pb.RunWorkflowRequest{Operation: &pb.RunWorkflowRequest_ChargePoll{}},
		ipc.Workflow{Type: ipc.TypeCharge, Operation: "poll"}))
	if google.Calendar.Count() == 0 {
		b.Error("the poll did not read the calendar")
	}

	estimate := feature{
		name: "A charging estimate", want: "required_kwh", words: "charging estimate --vehicle Red --distance-km 10",
		tool: "calendar_charging", arguments: `{"operation":"estimate","vehicle":"Red","distance_km":10}`,
	}
	at := time.Now().Add(3 * time.Hour)
	call := &pb.ChargeEstimate{Vehicle: "Red", DistanceKm: 10, Departure: timestamppb.New(at)}
	r.measure(r.workflow(estimate, events,
		&pb.RunWorkflowRequest{Operation: &pb.RunWorkflowRequest_ChargeEstimate{ChargeEstimate: call}},
		ipc.Workflow{Type: ipc.TypeCharge, Operation: "estimate", Vehicle: "Red", DistanceKm: new(10.0), Departure: &at}))
}
