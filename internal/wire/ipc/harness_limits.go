package ipc

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Limits on a run.
const (
	maxHarnessArgs  = 32
	maxGlobalFlags  = 16
	maxArgumentSize = 4000 // characters; also of a flag, the name and the subcommand
)

// Check refuses a run that is past a limit, and says which.
func (r RunHarness) Check() error {
	if len(r.Args) > maxHarnessArgs {
		return refusal.TooLarge.Errorf("there are %d arguments, and the limit is %d", len(r.Args), maxHarnessArgs)
	}
	if len(r.GlobalFlags) > maxGlobalFlags {
		return refusal.TooLarge.Errorf("there are %d global flags, and the limit is %d",
			len(r.GlobalFlags), maxGlobalFlags)
	}
	for _, text := range slices.Concat([]string{r.Name, r.Subcommand}, r.GlobalFlags, r.Args) {
		if length := utf8.RuneCountInString(text); length > maxArgumentSize {
			return refusal.TooLarge.Errorf("an argument has %d characters, and the limit is %d",
				length, maxArgumentSize)
		}
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return refusal.InvalidRequest.Errorf("an argument is UTF-8 without NUL")
		}
	}
	return nil
}
