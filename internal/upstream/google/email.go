package google

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"net/mail"
	"regexp"
	"strings"
	"unicode"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const maxMailboxBytes = 254

// mailbox is narrower than the standard: no quoting, comment, route or character outside ASCII.
var mailbox = regexp.MustCompile(`^[\w+'-]+(\.[\w+'-]+)*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+$`)

// IsMailbox reports whether text is one bare email address.
func IsMailbox(text string) bool { return len(text) <= maxMailboxBytes && mailbox.MatchString(text) }

// SameMailbox ignores the case of ASCII letters only, since both must be mailboxes.
func SameMailbox(a, b string) bool { return IsMailbox(a) && IsMailbox(b) && strings.EqualFold(a, b) }

// Email is plain text from one mailbox to another.
type Email struct{ From, To, Subject, Body string }

// encode refuses a subject that holds "=?", from which a reader's program could decode other text.
func (e Email) encode() ([]byte, error) {
	isPlain := !strings.ContainsFunc(e.Subject, unicode.IsControl) && !strings.Contains(e.Subject, "=?")
	if !IsMailbox(e.From) || !IsMailbox(e.To) || !isPlain { // check: no-header-from-text
		return nil, refusal.InvalidRequest.Errorf("an email needs two mailboxes and a subject of one plain line")
	}
	subject := strings.ReplaceAll(mime.BEncoding.Encode("utf-8", e.Subject), "?= =?", "?=\r\n =?")
	var message bytes.Buffer
	fmt.Fprintf(&message, "From: %s\r\nTo: %s\r\nSubject: %s\r\n", e.From, e.To, subject)
	message.WriteString("Auto-Submitted: auto-generated\r\nMIME-Version: 1.0\r\n" +
		"Content-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n")
	body := quotedprintable.NewWriter(&message)
	if _, err := io.WriteString(body, e.Body); err != nil {
		return nil, err
	}
	err := body.Close()
	return message.Bytes(), err
}

// isIn reports whether raw is this email, however Gmail has encoded it.
func (e Email) isIn(raw []byte) bool {
	message, err := mail.ReadMessage(bytes.NewReader(raw))
	if err != nil {
		return false
	}
	header, reader := message.Header, message.Body
	isOnly := func(name, want string) bool {
		list, err := header.AddressList(name)
		return err == nil && len(header[name]) == 1 && len(list) == 1 && SameMailbox(list[0].Address, want)
	}
	switch strings.ToLower(header.Get("Content-Transfer-Encoding")) {
	case "quoted-printable":
		reader = quotedprintable.NewReader(reader)
	case "base64":
		reader = base64.NewDecoder(base64.StdEncoding, reader)
	}
	body, bodyErr := io.ReadAll(reader)
	subject, subjectErr := new(mime.WordDecoder).DecodeHeader(header.Get("Subject"))
	text := strings.TrimSpace(strings.ReplaceAll(string(body), "\r\n", "\n"))
	return isOnly("From", e.From) && isOnly("To", e.To) && header["Cc"] == nil && header["Bcc"] == nil &&
		subjectErr == nil && subject == e.Subject && bodyErr == nil && text == strings.TrimSpace(e.Body)
}
