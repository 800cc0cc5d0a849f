package runner

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"google.golang.org/grpc/status"

	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// noticeTimeout, with killTimeout, ends a command before the authority stops waiting for its report.
const noticeTimeout = 30 * time.Second

// Follower is a client of FollowNotices.
type Follower struct {
	Admin   pb.AdminServiceClient
	Logger  *slog.Logger
	Command []string
}

// noticeInput is what a command reads on its standard input.
type noticeInput struct {
	ID        string    `json:"id"`
	CreatedAt time.Time `json:"created_at"`
	Kind      string    `json:"kind"`
	Group     string    `json:"group"`
	Ref       string    `json:"ref"`
	Text      string    `json:"text"`
}

// Serve waits for an authority that is down. It returns once ctx has ended or
// the authority has refused it.
func (f Follower) Serve(ctx context.Context) error {
	return stayConnected(ctx, f.Logger, func() error {
		name := strings.ToValidUTF8(filepath.Base(f.Command[0]), "\uFFFD")
		stream, err := f.Admin.FollowNotices(ctx, &pb.FollowNoticesRequest{Channel: name})
		if err != nil {
			return err
		}
		logConnected(f.Logger, stream)
		for {
			response, err := stream.Recv()
			if err != nil {
				return err
			}
			f.deliver(ctx, response.GetNotice())
		}
	})
}

func (f Follower) deliver(ctx context.Context, n *pb.Notice) {
	line, err := json.Marshal(noticeInput{
		ID: n.Id, CreatedAt: n.CreatedAt.AsTime(), Kind: n.Kind, Group: n.Group, Ref: n.Ref, Text: n.Text,
	})
	if err == nil {
		ctx, cancel := withTimeout(ctx, noticeTimeout)
		defer cancel()
		err = process{
			argv: f.Command, stdin: string(line) + "\n", stdout: os.Stdout, stderr: os.Stderr, grace: killTimeout,
		}.run(ctx)
	}
	// A command gives no message id, so the notice's own stands in.
	report := &pb.ReportNoticeRequest{Id: n.Id, Submitted: true, MessageId: n.Id}
	if err != nil {
		f.Logger.Warn("the command failed, so the notice is uncertain", "notice", n.Id, "error", err)
		report = &pb.ReportNoticeRequest{Id: n.Id, Detail: strings.ToValidUTF8(err.Error(), "\uFFFD")}
	}
	err = keepReporting(ctx, func(ctx context.Context) error {
		_, err := f.Admin.ReportNotice(ctx, report)
		return err
	})
	if err != nil {
		f.Logger.Warn("a notice could not be reported", "notice", n.Id, "error", status.Convert(err).Message())
	}
}
