package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// notices is the outbox in the shape of a power, for status, doctor and the metrics.
type notices struct {
	*notice.Outbox
	watching sync.WaitGroup
}

func (n *notices) Start(ctx context.Context) error {
	n.EndEarlierQuestions()
	n.watching.Go(func() { n.WatchQuestions(ctx) })
	return nil
}

func (*notices) Probe(context.Context) gate.Findings { return nil }
func (n *notices) Close()                            { n.watching.Wait() }

func (n *notices) Health() gate.Health {
	channels := n.Channels()
	waiting, waitingErr := n.CountRecent(notice.Waiting)
	uncertain, uncertainErr := n.CountRecent(notice.Uncertain)
	health := gate.Health{Name: "Notices", On: len(channels) > 0, Unreadable: errors.Join(waitingErr, uncertainErr)}
	health.Gauges = []gate.Gauge{
		{Name: "notice_channels", Label: "connected", Help: "Connected channels to the owner.", Value: len(channels)},
		{Name: "waiting_notices", Label: "waiting", Help: "Notices that wait for a channel.", Value: waiting},
		{Name: "uncertain_notices", Label: "uncertain", Help: "Recent notices with no receipt.", Value: uncertain},
	}
	switch {
	case uncertain > 0:
		detail := fmt.Sprint("notices of the last day that may not have reached you: ", uncertain)
		health.Findings.Add("notices", gate.Warn, detail, "Read them with authority notices list.")
	case health.On:
		health.Findings.Add("notices", gate.OK, "they go to "+channels[0], "")
	default:
		health.Findings.Add("notices", gate.Off, "no channel is connected", "")
	}
	return health
}

// removeExpiredRules tells the owner in one notice for each group.
func (a *Authority) removeExpiredRules() {
	expired, _ := a.core.Rules.RemoveExpired() // they no longer hold, whether or not this succeeds
	byFolder := map[string][]approval.Rule{}
	for _, rule := range expired {
		if !a.core.DB.PredatesRestore(rule.ExpiresAt) { // check: restore-repeats-no-lapse-notice
			byFolder[rule.Folder] = append(byFolder[rule.Folder], rule)
		}
	}
	for folder, rules := range byFolder {
		lines := each(rules, func(rule approval.Rule) string {
			return fmt.Sprintf("Rule %d has lapsed: %s.", rule.ID, rule)
		})
		a.core.Notices.Post(notice.Message{Kind: notice.LapsedRule, Folder: folder, Text: strings.Join(lines, "\n")})
	}
}

func noticeMessage(n notice.Notice) *pb.Notice {
	return &pb.Notice{
		Id: strconv.FormatInt(n.ID, 10), CreatedAt: timestamppb.New(n.CreatedAt), Kind: string(n.Kind),
		Group: n.Folder, Ref: n.Ref, Text: n.Text, Ending: n.Ending,
		State: string(n.State), Channel: n.Channel, MessageId: n.MessageID, Detail: n.Detail,
	}
}

func (s adminService) ListNotices(context.Context, *pb.ListNoticesRequest) (*pb.ListNoticesResponse, error) {
	all, err := s.core.Notices.All()
	return &pb.ListNoticesResponse{Notices: each(all, noticeMessage)}, err
}

func (s adminService) FollowNotices(r *pb.FollowNoticesRequest, stream pb.AdminService_FollowNoticesServer) error {
	channel := s.core.Notices.Connect("admin socket: "+cmp.Or(r.GetChannel(), "a plugin"), false)
	defer channel.Close()
	// The header tells the channel that it is connected, before any notice is due.
	if err := stream.SendHeader(metadata.MD{}); err != nil {
		return err
	}
	for {
		n, err := channel.Next(stream.Context())
		if err != nil {
			return err
		}
		if err := stream.Send(&pb.FollowNoticesResponse{Notice: noticeMessage(n)}); err != nil {
			return err
		}
	}
}

func (s adminService) ReportNotice(
	_ context.Context, request *pb.ReportNoticeRequest,
) (*pb.ReportNoticeResponse, error) {
	id, err := strconv.ParseInt(request.GetId(), 10, 64)
	outcome := notice.Outcome{State: notice.Uncertain, Detail: request.GetDetail()}
	switch {
	case err != nil:
		return nil, refusal.InvalidRequest.Errorf("%.64q is not a notice's id", request.GetId())
	case request.GetSubmitted() && request.GetMessageId() == "":
		return nil, refusal.InvalidRequest.Errorf("a notice that was submitted needs the channel's message id")
	case request.GetSubmitted():
		outcome = notice.Outcome{State: notice.Submitted, MessageID: request.GetMessageId()}
	}
	return &pb.ReportNoticeResponse{}, s.core.Notices.Report(id, outcome)
}
