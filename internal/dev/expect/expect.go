// Package expect holds the few checks that tests make everywhere.
package expect

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// OK ends the test if any of errs is not nil.
func OK(t testing.TB, errs ...error) {
	for _, err := range errs {
		if err != nil {
			t.Helper() // only now, since it costs enough to show in a benchmark
			t.Fatal(err)
		}
	}
}

// Equal ends the test unless got equals want.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

// Says ends the test unless text, which may be an error, holds every part.
func Says(t testing.TB, text any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text == nil || !strings.Contains(fmt.Sprintf("%s", text), part) {
			t.Fatalf("want %q in: %s", part, text)
		}
	}
}

// Refused ends the test unless err is a refusal with code.
func Refused(t testing.TB, err error, code refusal.Code) {
	t.Helper()
	if got := refusal.CodeOf(err); got != code {
		t.Fatalf("want refusal %q, got %q: %v", code, got, err)
	}
}
