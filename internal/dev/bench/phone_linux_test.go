package bench

import (
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// BenchmarkPhone times the two halves of an approval. Nothing is subtracted: each
// figure also holds the simulator's own work and every hop over loopback.
func BenchmarkPhone(b *testing.B) {
	const (
		limitMS = 10
		// reading stands for the owner's time to read, in which the authority finishes its writes.
		reading = 20 * time.Millisecond
	)
	r := newRig(b)
	sim := r.Simulator()
	r.start()
	bot := r.PairPhone()
	r.Run("rules", "add", "ask", "--control", "unlock")
	posted := make(chan time.Time, 1)
	sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == "POST" {
			posted <- time.Now()
		}
		return nil
	})
	unlock := ipc.Vehicle{Method: "POST", Path: red + "/command/unlock", Confirmation: new("Red:unlock")}

	var toCard, toPost samples
	var card simulator.Message
	for b.Loop() {
		id, last := ipc.NewID(), card.ID
		toCard.time(func() {
			r.Send("owner", id, unlock)
			var err error
			card, err = bot.Await(b.Context(), func(m simulator.Message) bool { return m.ID > last })
			expect.OK(b, err)
		})
		time.Sleep(reading)
		pressed := time.Now()
		bot.Press(testbed.PhoneUser, card, "Once")
		expect.Equal(b, r.Reply("owner", id).Error, nil)
		toPost = append(toPost, (<-posted).Sub(pressed))
		isEdited := func(m simulator.Message) bool { return m.ID == card.ID && len(m.Buttons) == 0 }
		_, err := bot.Await(b.Context(), isEdited)
		expect.OK(b, err)
		time.Sleep(reading)
	}
	report := func(path, unit string, times samples) {
		b.ReportMetric(times.ms(50), unit)
		figure(path+", median and p99", "%.2f ms, %.2f ms", times.ms(50), times.ms(99))
		if times.ms(50) > limitMS {
			b.Errorf("%s takes %.2f ms, and the limit is %d ms", path, times.ms(50), limitMS)
		}
	}
	report("From a task file to the card in Telegram", "ms-to-card", toCard)
	report("From the press to the POST", "ms-to-post", toPost)
}
