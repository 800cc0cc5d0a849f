package google

import (
	"bytes"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestNoTextAddsAHeader(t *testing.T) {
	const bcc = "\r\nBcc: stranger@example.com"
	for _, email := range []Email{
		{From: "a@example.org" + bcc, To: "b@example.org"},
		{From: "a@example.org", To: "b@example.org" + bcc},
		{From: "a@example.org", To: "b@example.org", Subject: "Hello" + bcc},
		{From: "a@example.org", To: "b@example.org", Subject: "=?utf-8?q?other_words?="},
	} {
		_, err := email.encode()
		expect.Refused(t, err, refusal.InvalidRequest)
	}
}

func TestAnEmailIsFoundOnlyInItsOwnCopy(t *testing.T) {
	subject := strings.Repeat("😀 ", 200) + "!"
	email := Email{From: "a@example.org", To: "b@example.org", Subject: subject, Body: "Grüße"}
	raw, err := email.encode()
	expect.OK(t, err)
	for line := range bytes.Lines(raw) {
		expect.Equal(t, len(line) < 100, true)
	}
	expect.Equal(t, email.isIn(raw), true)
	for _, edit := range [][2]string{
		{"From: a", "From: c"}, {"To: b", "To: c"}, {"To: ", "To: c@example.org, "},
		{"To: ", "Cc: c@example.org\r\nTo: "}, {"Subject: ", "Subject: Re "}, {"Gr=", "Br="},
	} {
		if email.isIn(bytes.Replace(raw, []byte(edit[0]), []byte(edit[1]), 1)) {
			t.Errorf("it is still found after %q", edit)
		}
	}
}
