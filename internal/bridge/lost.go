package bridge

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// reportLost has the authority tell the owner of j's refused requests that have
// no id, since no agent will hear of them. It fails only when the folder has ended.
func (f *folder) reportLost(j *job, answers []answer) error {
	report := &pb.ReportLostRequestsRequest{Group: f.name}
	for i, c := range j.claims {
		if c.file.request.ID != "" || answers[i].refused == "" {
			continue
		}
		report.Count++
		if report.Count == 1 {
			report.Code, report.Digest = string(answers[i].refused), c.digest
			if c.file.kind.IsCarried() {
				report.Type = string(c.file.kind)
			}
		}
	}
	for attempt := 0; report.Count > 0; attempt++ {
		_, err := pb.NewAuthorityServiceClient(f.link.conn).ReportLostRequests(f.calls, report)
		if err == nil || status.Code(err) != codes.Unavailable && f.calls.Err() == nil {
			break // if it was refused, the log and the copies that are set aside must do
		}
		if err := backOff(f.calls, attempt); err != nil {
			return err
		}
	}
	return nil
}
