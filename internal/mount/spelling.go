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

// ParseExtra reads HOST, HOST:NAME, or HOST:NAME followed by :rw or :ro. It
// reads from the right, so HOST may hold colons.
func ParseExtra(written string) (Extra, error) {
	parts := strings.Split(written, ":")
	var extra Extra
	if mode := parts[len(parts)-1]; len(parts) > 1 && (mode == "rw" || mode == "ro") {
		if len(parts) == 2 {
			return Extra{}, fmt.Errorf("a name must come before :%s, as in HOST:NAME:%[1]s", mode)
		}
		extra.Writable, parts = mode == "rw", parts[:len(parts)-1]
	}
	if len(parts) > 1 {
		extra.Name, parts = parts[len(parts)-1], parts[:len(parts)-1]
	}
	if extra.HostPath = strings.Join(parts, ":"); extra.HostPath == "" {
		return Extra{}, errors.New("the host path is empty; write HOST:NAME")
	}
	return extra, nil
}
