package simulator

import (
	"encoding/base64"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"net/http"
	"net/mail"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

// MailAgent is the gateway's agent that holds Gmail, and nothing else.
const MailAgent = "nanoclaw-host-tessie-running-late"

const (
	gmailHost = "gmail.googleapis.com"

	mailAgentRow = `{"id":"mail","identifier":"` + MailAgent + `","kind":"byo","channels":[]}`
	mailGrants   = `{"agentId":"mail","mode":"grants","secrets":[],"connections":[{"connectionId":"c1",` +
		`"provider":"gmail","access":"custom","ask":[],` +
		`"allow":["send_email","get_profile","get_message","search_messages"]}]}`
)

// Email is a message that Gmail sent.
type Email struct {
	// Account is the mailbox that really sent it, whatever Header says.
	Account, To, Subject, Body string
	Header                     mail.Header

	id, raw string
}

// Gmail is the owner's mailbox. Google's lock guards it.
type Gmail struct {
	*Provider
	google *Google
	// token is MailAgent's at the gateway.
	token string

	account   string
	sent      []Email
	gatewayAs *strings.Replacer
}

// ServeGmail adds Gmail, which takes g's AuthorizedUser, and gives the gateway MailAgent.
func (s *Simulator) ServeGmail(g *Google) *Gmail {
	m := &Gmail{google: g, token: newSecret("aoc_"), account: OwnerEmail, gatewayAs: strings.NewReplacer()}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /gmail/v1/users/me/profile", g.handle(g.withToken(m.profile)))
	mux.HandleFunc("GET /gmail/v1/users/me/messages/{id}", g.handle(g.withToken(m.get)))
	mux.HandleFunc("POST /gmail/v1/users/me/messages/send", g.handle(g.withToken(m.send)))
	m.Provider = s.Serve(gmailHost, bearer(g.gatewayToken), mux)
	s.locked(func() { s.gmail = m })
	return m
}

// AgentToken is MailAgent's at the gateway, which nobody may be shown.
func (m *Gmail) AgentToken() string { return m.token }

// SetAccount makes the same credential open another mailbox.
func (m *Gmail) SetAccount(address string) {
	m.google.mu.Lock()
	defer m.google.mu.Unlock()
	m.account = address
}

// EditAgent replaces each old text by the new one that follows it, in what the
// gateway says of MailAgent and its grants. It undoes any earlier edit.
func (m *Gmail) EditAgent(oldNew ...string) {
	m.google.mu.Lock()
	defer m.google.mu.Unlock()
	m.gatewayAs = strings.NewReplacer(oldNew...)
}

func (m *Gmail) describeAgent() (row, grants string) {
	m.google.mu.Lock()
	defer m.google.mu.Unlock()
	return m.gatewayAs.Replace(mailAgentRow), m.gatewayAs.Replace(mailGrants)
}

// Sent returns all that was sent, oldest first.
func (m *Gmail) Sent() []Email {
	m.google.mu.Lock()
	defer m.google.mu.Unlock()
	return slices.Clone(m.sent)
}

func (m *Gmail) profile(*http.Request) (int, object) {
	return http.StatusOK, object{"emailAddress": m.account, "messagesTotal": len(m.sent)}
}

// send gives the message a Message-ID of its own, as Gmail is reported to.
func (m *Gmail) send(r *http.Request) (int, object) {
	var given struct {
		Raw string `json:"raw"`
	}
	_ = json.UnmarshalRead(r.Body, &given) // an empty message is refused below
	raw, _ := base64.URLEncoding.DecodeString(given.Raw)
	message, err := mail.ReadMessage(strings.NewReader(string(raw)))
	if err != nil || message.Header.Get("To") == "" {
		return googleError(http.StatusBadRequest, "invalidArgument")
	}
	email := Email{Account: m.account, To: message.Header.Get("To"), Header: message.Header}
	if message.Header.Get("Content-Transfer-Encoding") == "quoted-printable" {
		message.Body = quotedprintable.NewReader(message.Body)
	}
	body, _ := io.ReadAll(message.Body)
	email.Body = strings.ReplaceAll(string(body), "\r\n", "\n")
	email.Subject, _ = new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject"))
	email.id = fmt.Sprintf("19a%013x", len(m.sent))
	email.raw = fmt.Sprintf("Message-Id: <%s@mail.gmail.com>\r\n%s", email.id, raw)
	m.sent = append(m.sent, email)
	return http.StatusOK, object{"id": email.id, "threadId": email.id, "labelIds": []string{"SENT"}}
}

func (m *Gmail) get(r *http.Request) (int, object) {
	i := slices.IndexFunc(m.sent, func(e Email) bool { return e.id == r.PathValue("id") && e.Account == m.account })
	if i < 0 || r.URL.Query().Get("format") != "raw" {
		return googleError(http.StatusNotFound, "notFound")
	}
	id, raw := m.sent[i].id, base64.URLEncoding.EncodeToString([]byte(m.sent[i].raw))
	return http.StatusOK, object{"id": id, "threadId": id, "labelIds": []string{"SENT"}, "raw": raw}
}
