package server

import (
	"strings"
	"time"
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
