package charge

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/workflow"
)

const (
	// sendTimeout is how long a poll waits for the channel's report.
	sendTimeout = 30 * time.Second
	// countsBytes is kept free for the line that counts the cars for which there is no room.
	countsBytes = 300
)

// Why a poll sent no notice.
const (
	noNews           = "none"
	alreadyAttempted = "already_attempted"
	noChannel        = "no_channel"
)

// notify sends the evening's one notice, if there is news. The day is used up
// before the channel sees anything, so a crash costs the notice and never doubles it.
func (p *poll) notify(ctx context.Context, outcomes []Outcome) (string, error) {
	news := slices.DeleteFunc(slices.Clone(outcomes), func(o Outcome) bool { return !o.isNews })
	switch {
	case len(news) == 0, ctx.Err() != nil, !p.Now().Before(p.tomorrow().From):
		return noNews, nil
	case p.store.isNoticed(p.enrollment.OwnerChat, dayOf(p.now)): // check: one-charge-notice-a-day
		return alreadyAttempted, nil
	// check: restore-spends-its-evening
	case p.Core.DB.PredatesRestore(workflow.HourOf(p.now, 0, p.enrollment.EveningHour)):
		p.Note("the stores were restored this evening, so its notice may have been sent")
		return alreadyAttempted, nil
	case !p.Core.Notices.Connected():
		p.Note("no channel is connected for the notice")
		return noChannel, nil
	}
	if err := p.Recheck(); err != nil { // check: recheck-before-charge-notice
		return "", err
	}
	text := noticeText(news)
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
	slot := reservation{p.binding(noticeKind), dayOf(p.now), noticeReserved, digest}
	if err := p.reserve(slot); err != nil { // check: charge-notice-reserved-first
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	message := notice.Message{Kind: workflowName, Folder: p.Vehicles.Caller().Folder, Ref: slot.Day, Text: text}
	sent, err := p.Core.Notices.Send(ctx, message)
	if slot.Phase = noticeSubmitted; err != nil || sent.State != notice.Submitted {
		slot.Phase = noticeUncertain
	}
	p.Note("the notice is " + slot.Phase)
	return slot.Phase, p.reserve(slot)
}

func (p *poll) reserve(slot reservation) error {
	p.store.mu.Lock()
	defer p.store.mu.Unlock()
	return p.store.write(slot)
}

// noticeText has a line for each car that fits in one message, and counts the others by kind.
func noticeText(news []Outcome) string {
	text, others := "Charging for tomorrow", map[string]int{}
	for _, o := range news {
		switch {
		case len(text)+len(o.Text) < notice.MaxTextBytes-countsBytes:
			text += "\n" + o.Text
		case o.Kind == ipc.ChargeActive:
			others[string(ipc.ChargeRaised)]++
		default:
			others[cmp.Or(o.Reason, string(o.Kind))]++
		}
	}
	var counts []string
	for _, kind := range slices.Sorted(maps.Keys(others)) {
		counts = append(counts, fmt.Sprintf("%d %s", others[kind], kind))
	}
	if counts != nil {
		text += "\nMore cars: " + strings.Join(counts, ", ") + ". See authority charging plan."
	}
	return text
}
