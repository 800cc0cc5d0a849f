// Package expect holds the checks and the waiting that all tests share.
package expect

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Patience is how long a test waits for what should come at once. It is no
// claim about speed.
const Patience = 30 * time.Second

// OK ends the test if any of errs is not nil.
func OK(t testing.TB, errs ...error) {
	for _, err := range errs {
		if err != nil {
			t.Helper() // only now, since it costs enough to show in a benchmark
			t.Fatal(err)
		}
	}
}

// Must unwraps a result that a test cannot go on without. It panics, since Go
// allows no other argument beside a call that has two results.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// ErrorOf keeps only the error of a call that has two results.
func ErrorOf[T any](_ T, err error) error { return err }

// Equal ends the test unless got equals want. The failure begins with what, if given.
func Equal[T any](t testing.TB, got, want T, what ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatalf("%s:\n%s", strings.Join(append(what, "-want +got"), ": "), diff)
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

// Is ends the test unless err is want, or wraps it.
func Is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("want %v, got %v", want, err)
	}
}

// Refused ends the test unless err is a refusal with code.
func Refused(t testing.TB, err error, code refusal.Code) {
	t.Helper()
	if got := refusal.CodeOf(err); got != code {
		t.Fatalf("want refusal %q, got %q: %v", code, got, err)
	}
}

// JSON decodes text, and ends the test if it is no T.
func JSON[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return value
}

// Eventually waits until holds does, and ends the test if that takes longer than Patience.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
