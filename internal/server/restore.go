package server

import (
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// WarnOfRestore says in the service's output why it starts paused, if that is a restore.
func (a *Authority) WarnOfRestore() {
	if advice := a.restoreAdvice(); advice != "" {
		a.core.Logger.Warn("paused after a restore", "advice", strings.Join(strings.Fields(advice+" "+RestoreFix), " "))
	}
}

// restoreAdvice is what the owner must know after a restore, or nothing once they have resumed.
func (a *Authority) restoreAdvice() string {
	restore := a.core.DB.Restore()
	if !restore.IsNew {
		return ""
	}
	return "The stores were restored or copied (noticed " + restore.At.Local().Format(time.DateTime) + ").\n" +
		"Whatever you revoked after the backup is back. Check it with these authority commands:\n" +
		"  group list, rules list, policy show, secret list, telegram show, tasks list, charging status\n" +
		"One-time tasks that had fallen due are paused; authority tasks resume ID runs one."
}

// RestoreFix follows the advice for as long as the pause lasts.
const RestoreFix = "Then run authority resume, with --moved if you only moved the data directory, as it last stood."

// unlessForgotten serves a control or a harness run. One that was written before
// a restore gets the answer that the stores have for it, and otherwise starts nothing.
func unlessForgotten[Result any](
	a *Authority, request gate.Request, serve func(gate.Request) (Result, error),
) (Result, error) {
	forgotten := a.core.DB.CheckRemembered(request.WrittenAt)
	request.Withdrawn = request.Withdrawn || forgotten != nil // check: restore-repeats-no-effect
	result, err := serve(request)
	if forgotten != nil && refusal.CodeOf(err) == refusal.Withdrawn {
		err = refusal.AfterLookup(forgotten)
	}
	return result, err
}
