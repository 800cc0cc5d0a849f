package sandbox

import (
	"fmt"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// scopedABI is the version of Landlock, in Linux 6.12, that brought scopes.
const scopedABI = 6

// ClosesAbstractSockets reports whether the host's abstract Unix sockets, such
// as X11's, stay out of reach of a sandbox whose network is open.
func ClosesAbstractSockets() bool {
	abi, err := landlock.LandlockGetABIVersion()
	return err == nil && abi >= scopedABI
}

// restrictThread narrows what the calling thread's children inherit. The
// library's own entry points would restrict the whole process.
func restrictThread(network bool) error {
	if !network || !ClosesAbstractSockets() {
		return nil
	}
	ruleset, err := landlock.LandlockCreateRuleset(&landlock.RulesetAttr{Scoped: landlock.ScopeAbstractUnixSocket}, 0)
	if err == nil {
		defer unix.Close(ruleset)
		err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	}
	if err == nil {
		err = landlock.LandlockRestrictSelf(ruleset, 0)
	}
	if err != nil {
		return fmt.Errorf("cannot close abstract sockets with Landlock: %w", err)
	}
	return nil
}
