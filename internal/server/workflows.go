package server

import (
	"github.com/host-authority/host-authority/internal/workflow"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// homeZone returns the home zone, after setting it if a name is given.
func (s adminService) homeZone(name string) (*pb.TimezoneResponse, error) {
	if name != "" {
		return &pb.TimezoneResponse{Zone: name}, workflow.SetHomeZone(s.core.DB, name)
	}
	zone, err := workflow.HomeZone(s.core.DB)
	if zone == nil {
		return &pb.TimezoneResponse{}, err
	}
	return &pb.TimezoneResponse{Zone: zone.String()}, err
}
