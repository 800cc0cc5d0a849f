package testbed

import (
	"fmt"
	"slices"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// PhoneUser is the Telegram user whom PairPhone pairs. The id needs more than 32 bits, as real ones do.
const PhoneUser = 5_000_000_001

// PairPhone gives the running authority a simulated bot, pairs PhoneUser, and
// waits until it is connected. Call Simulator before the authority starts.
func (h *Host) PairPhone() *simulator.Telegram {
	h.t.Helper()
	bot := h.Simulator().Telegram()
	bot.SetBlocked(PhoneUser, false)
	h.SetSecret("telegram", bot.Token)
	h.Run("telegram", "pair", "--user", fmt.Sprint(PhoneUser))
	h.AwaitChannel()
	return bot
}

// AwaitChannel waits until a channel to the owner is connected.
func (h *Host) AwaitChannel() {
	h.t.Helper()
	expect.Eventually(h.t, "a channel is connected", func() bool {
		status, _ := h.Admin.Status(h.t.Context(), &pb.StatusRequest{})
		return slices.ContainsFunc(status.GetPowers(), func(p *pb.PowerStatus) bool {
			return p.Name == "Notices" && p.Enabled
		})
	})
}
