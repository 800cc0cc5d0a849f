package mount

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxPathBytes = 4095

// checkSpelling refuses a path that Docker or a terminal would change.
func checkSpelling(path string) error {
	switch {
	case !filepath.IsAbs(path):
		return errors.New("the path must be absolute")
	case len(path) > maxPathBytes:
		return fmt.Errorf("the path is longer than %d bytes", maxPathBytes)
	case !utf8.ValidString(path) || strings.ContainsFunc(path, disturbsTerminal) || path != strings.TrimSpace(path):
		return fmt.Errorf("the path %q holds a control character or invalid UTF-8, or ends in a space; rename it", path)
	}
	return nil
}

func disturbsTerminal(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }
