package server

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/upstream/telegram"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// statusForPhone answers /status. It leaves out each fault's cause, which may name this host's paths.
func (a *Authority) statusForPhone() string {
	s, _ := adminService{Authority: a}.Status(context.Background(), &pb.StatusRequest{})
	lines := []string{"Running."}
	if s.GetPaused() {
		lines[0] = "PAUSED until /resume."
	}
	if s.GetRestoreAdvice() != "" {
		lines = []string{"PAUSED.", s.GetRestoreAdvice(), RestoreFix}
	}
	if s.GetStorageFault() != "" {
		lines = append(lines, "Data: UNUSABLE; run authority doctor")
	}
	if len(s.GetBridges()) == 0 {
		lines = append(lines, "Bridge: NOT ATTACHED")
	}
	for _, power := range s.GetPowers() {
		parts := []string{"on"}
		if power.GetFault() != "" {
			parts[0] = "UNUSABLE; run authority doctor"
		} else if !power.GetEnabled() {
			parts[0] = "off"
		}
		for _, count := range power.GetCounts() {
			if count.GetValue() > 0 {
				parts = append(parts, fmt.Sprint(count.GetValue(), " ", count.GetLabel()))
			}
		}
		lines = append(lines, power.GetName()+": "+strings.Join(parts, "; "))
	}
	return strings.Join(lines, "\n")
}

func pairingMessage(p telegram.Pairing, inForce bool) *pb.TelegramPairing {
	return &pb.TelegramPairing{BotId: p.Bot, UserId: p.User, InForce: inForce}
}

func (s adminService) GetTelegramPairing(
	context.Context, *pb.GetTelegramPairingRequest,
) (*pb.GetTelegramPairingResponse, error) {
	pairing, inForce, err := s.telegram.Pairing()
	return &pb.GetTelegramPairingResponse{Pairing: pairingMessage(pairing, inForce)}, err
}

func (s adminService) PairTelegram(_ *pb.PairTelegramRequest, stream pb.AdminService_PairTelegramServer) error {
	pairing, userName, err := s.telegram.Invite(stream.Context(), func(i telegram.Invitation) error {
		expiresAt := timestamppb.New(i.ExpiresAt)
		return stream.Send(&pb.PairTelegramResponse{Code: i.Code, BotName: i.BotName, ExpiresAt: expiresAt})
	})
	if err != nil {
		return err
	}
	return stream.Send(&pb.PairTelegramResponse{Pairing: pairingMessage(pairing, true), UserName: userName})
}

func (s adminService) PairTelegramUser(
	_ context.Context, request *pb.PairTelegramUserRequest,
) (*pb.PairTelegramUserResponse, error) {
	pairing, err := s.telegram.PairUser(request.GetUserId())
	return &pb.PairTelegramUserResponse{Pairing: pairingMessage(pairing, true)}, err
}

func (s adminService) UnpairTelegram(context.Context, *pb.UnpairTelegramRequest) (*pb.UnpairTelegramResponse, error) {
	return &pb.UnpairTelegramResponse{}, s.telegram.Unpair()
}
