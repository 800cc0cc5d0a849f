package expect

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// Mkdir makes the directory path and its parents, and returns path.
func Mkdir(t testing.TB, path string) string {
	t.Helper()
	OK(t, os.MkdirAll(path, 0o700))
	return path
}

// WriteFile makes a private file and its parents, and returns path.
func WriteFile(t testing.TB, path, contents string) string {
	t.Helper()
	Mkdir(t, filepath.Dir(path))
	OK(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

// WriteProgram is WriteFile for a file that can be run.
func WriteProgram(t testing.TB, path, contents string) string {
	t.Helper()
	OK(t, os.Chmod(WriteFile(t, path, contents), 0o700)) //nolint:gosec // it is a program
	return path
}

// Symlink makes a link at path and its parents, and returns path.
func Symlink(t testing.TB, path, target string) string {
	t.Helper()
	Mkdir(t, filepath.Dir(path))
	OK(t, os.Symlink(target, path))
	return path
}

// ReadFile returns the contents of a file that must exist.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	contents, err := os.ReadFile(path)
	OK(t, err)
	return string(contents)
}

// Exists reports whether anything lies at path, be it only a link.
// It panics if it cannot tell, so that neither answer is given by mistake.
func Exists(path string) bool {
	info, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist) && Must(info, err) != nil
}
