package server

import (
	"context"

	"github.com/host-authority/host-authority/internal/power/harness"
	"github.com/host-authority/host-authority/internal/power/harness/usage"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (s agentService) ListHarnesses(
	_ context.Context, request *pb.ListHarnessesRequest,
) (*pb.ListHarnessesResponse, error) {
	entries, err := s.harnesses.List(request.GetGroup(), request.GetDescribe())
	return &pb.ListHarnessesResponse{Harnesses: each(entries, func(e harness.Described) *pb.Harness {
		return &pb.Harness{
			Name: e.Name, Package: e.Package, Version: e.Version,
			Subcommands: e.Subcommands, GlobalFlags: e.GlobalFlags,
			Network: e.Network, TimeoutSeconds: int32(e.TimeoutSeconds), PartOf: e.PartOf,
			Usage: each(e.Usage, func(t usage.Topic) *pb.HarnessUsage {
				return &pb.HarnessUsage{Name: t.Name, Summary: t.Summary, Text: t.Text}
			}),
		}
	})}, err
}

func (s adminService) TidyHarnesses(context.Context, *pb.TidyHarnessesRequest) (*pb.TidyHarnessesResponse, error) {
	return &pb.TidyHarnessesResponse{}, refusal.Storage.Wrap(s.harnesses.TidyHomes())
}

func (s agentService) RunHarness(ctx context.Context, request *pb.RunHarnessRequest) (*pb.RunHarnessResponse, error) {
	result, err := s.harnesses.Run(ctx, harness.Request{
		Request: announcing(ctx, request),
		Name:    request.GetName(), Subcommand: request.GetSubcommand(),
		GlobalFlags: request.GetGlobalFlags(), Args: request.GetArgs(),
	})
	if err != nil {
		return nil, err
	}
	return &pb.RunHarnessResponse{
		Harness: request.GetName(), Subcommand: request.GetSubcommand(),
		Rc: int32(result.RC), Stdout: result.Stdout, Stderr: result.Stderr,
		Truncated: result.Truncated, TimedOut: result.TimedOut,
	}, nil
}
