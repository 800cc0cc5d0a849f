package operation

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Settle is how long a control's result may take to show. Tessie's cached state
// typically lags an awake car by up to 15 s, and the rest is margin.
const Settle = 25 * time.Second

// The pause between two reads of the state doubles from the first to the longest.
const (
	firstPause   = 500 * time.Millisecond
	longestPause = 4 * time.Second
)

// ControlAnswer is the data in the reply to a control.
type ControlAnswer struct {
	// Result is Tessie's word that the car took it. Only a 2xx has one.
	Result *bool `json:"result,omitzero"`
	// VIN and Alias say which vehicle the authority found, if that was left to it.
	VIN   string `json:"vin,omitzero"`
	Alias string `json:"alias,omitzero"`
}

// RefusesControl reports whether Tessie's status shows that it turned a control
// down. After any other, 408 and 5xx included, the car may still have acted.
func RefusesControl(status int) bool { return status/100 == 4 && status != http.StatusRequestTimeout }

// ErrNoReadback means that no state that the caller may see can confirm a control.
var ErrNoReadback = errors.New("nothing in the car's state can show its result")

// Confirm reads the car's state until it shows the control, which was sent at
// dispatchedAt in Unix seconds. Otherwise it says why not, once settle has passed.
func (c *Call) Confirm(
	ctx context.Context, dispatchedAt float64, settle time.Duration, readState func() ([]byte, error),
) (whyNot error) {
	if len(c.wants()) == 0 {
		return ErrNoReadback
	}
	deadline := time.Now().Add(settle)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		state, err := readState()
		code := refusal.CodeOf(err)
		switch {
		case err != nil: // a read may fail while the car wakes
			whyNot = fmt.Errorf("the state could not be read (%s)", code)
		case c.ConfirmedBy(state, dispatchedAt):
			return nil
		case c.hiddenIn(state):
			return ErrNoReadback
		default:
			whyNot = errors.New("no state from after the dispatch shows it")
		}
		left := time.Until(deadline)
		if left <= 0 || code == refusal.Denied || code == refusal.Disabled || code == refusal.UnknownGroup {
			return whyNot
		}
		select {
		case <-time.After(min(pause, left)):
		case <-ctx.Done():
			return errors.New("the wait for the state was interrupted")
		}
	}
}
