package vehicle

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

const (
	// noteSeparator comes before the note in the reason of a control's event.
	noteSeparator  = "; "
	maxReasonBytes = 200

	virtualKeyNote = "one cause of status 500 is a car that lacks Tessie's Virtual Key"
)

// A word with a digit could be a coordinate, a house number or a token.
var wordWithDigit = regexp.MustCompile(`\S*\d\S*`)

// noteOn tells the owner why Tessie did not accept a control, as far as that is
// known and safe to log. The journal's format has no room for it.
func noteOn(asked *operation.Call, receipt *journal.Receipt, answer []byte) string {
	if receipt.Status == http.StatusInternalServerError {
		return virtualKeyNote
	}
	var refused struct {
		Reason string `json:"reason"`
	}
	if !journal.Succeeded(receipt.Status) || receipt.Accepted || json.Unmarshal(answer, &refused) != nil {
		return ""
	}
	reason := strings.TrimSpace(refused.Reason)
	switch {
	case reason == "":
		return ""
	case asked.HasText():
		return "Tessie's reason is not kept, since it may repeat the request's text"
	}
	reason = wordWithDigit.ReplaceAllString(reason, "#")
	return "Tessie's reason: " + printable.Cut(printable.Line(reason), maxReasonBytes)
}

// checkLatestControl warns of a status 500 until another control has been sent.
func (b *Broker) checkLatestControl(found *gate.Findings) {
	latest, _ := b.history.find("ORDER BY asked_at DESC LIMIT 1") // the journal's own check reports a fault
	if len(latest) == 1 && latest[0].Receipt != nil && latest[0].Receipt.Status == http.StatusInternalServerError {
		found.Add("controls", gate.Warn, "Tessie answered the latest control with status 500; "+virtualKeyNote,
			"If reads work and controls do not, add the Virtual Key to the car from Tessie's app.")
	}
}
