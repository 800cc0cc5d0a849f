package google

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	gmailPath = "/gmail/v1/users/me"
	// defaultMailAgent is the name that the running-late contract gives.
	defaultMailAgent = "nanoclaw-host-tessie-running-late"
)

var mailGrant = upstream.Grant{
	App: "gmail", Tools: []string{"get_profile", "search_messages", "get_message", "send_email"},
	Fix: "In OneCLI, make the agent named by ONECLI_MAIL_AGENT, by default " + defaultMailAgent + ". Grant it one " +
		"Gmail connection with the tools get_profile, search_messages, get_message and send_email, and nothing else.",
}

var messageID = regexp.MustCompile(`^[0-9a-f]{1,64}$`)

// Gmail sends email as the owner. On the OneCLI route it is an agent of its own.
// It is safe for concurrent use.
type Gmail struct {
	client  *upstream.Client
	config  settings.Settings
	secrets secret.Store
}

// NewGmail does no I/O.
func NewGmail(config *settings.Settings, secrets secret.Store) *Gmail {
	const fix = "Give Google's authorized_user file to authority secret set gmail, on standard input."
	g := &Gmail{config: *config, secrets: secrets}
	g.config.OneCLI.Agent = cmp.Or(config.OneCLI.MailAgent, defaultMailAgent)
	credential := upstream.AuthorizedUser(g.readSecret, fix, config.Direct)
	g.client = upstream.New(upstream.Provider{Host: "gmail.googleapis.com", Credential: credential}, &g.config)
	return g
}

func (g *Gmail) readSecret() (settings.Secret, error) { return g.secrets.Get(secret.Gmail) }

// Close drops the idle connections.
func (g *Gmail) Close() { g.client.Close() }

// Account is the mailbox that Gmail sends from, as it was at one time.
type Account struct {
	Address string

	gmail *Gmail
	// secret is the stored one that led to Address, if there is one.
	secret settings.Secret
}

// Account asks whose mailbox the credential opens. On the OneCLI route it first
// reads back the agent's grants.
func (g *Gmail) Account(ctx context.Context) (Account, error) {
	if g.config.Route == settings.RouteOneCLI { // check: grants-read-back-before-mail
		if err := upstream.CheckGrant(ctx, g.config.OneCLI, mailGrant); err != nil {
			return Account{}, err
		}
	}
	stored, _ := g.readSecret() // the request fails if it needs one and there is none
	var profile struct {
		Address string `json:"emailAddress"`
	}
	if err := g.get(ctx, "/profile", &profile); err != nil {
		return Account{}, err
	}
	if !IsMailbox(profile.Address) {
		return Account{}, refusal.Provider.Errorf("Gmail's profile names no mailbox")
	}
	return Account{Address: profile.Address, gmail: g, secret: stored}, nil
}

func (g *Gmail) get(ctx context.Context, path string, into any) error {
	response, err := g.client.Get(ctx, gmailPath+path)
	switch {
	case err != nil:
		return err
	case response.Status != http.StatusOK:
		return statusError("Gmail", response.Status)
	case json.Unmarshal(response.Body, into, lenientText) != nil:
		return refusal.Provider.Errorf("Gmail's answer is malformed")
	}
	return nil
}

// Send sends email at most once, and returns the id that Gmail gave it. It calls
// lastCheck when the connection is ready, just before the first byte. The error is
// refusal.Uncertain if the email may have gone.
func (a Account) Send(ctx context.Context, email Email, lastCheck func() error) (id string, err error) {
	raw, err := email.encode()
	if err != nil {
		return "", err
	}
	body := `{"raw":"` + base64.URLEncoding.EncodeToString(raw) + `"}`
	response, err := a.gmail.client.Post(ctx, gmailPath+"/messages/send", []byte(body), func() error {
		if err := a.checkSecret(); err != nil { // check: mail-secret-is-the-accounts
			return err
		}
		if err := lastCheck(); err != nil {
			return err
		}
		// lastCheck may have waited for the disk.
		return a.checkSecret() // check: mail-secret-after-last-check
	})
	var sent struct {
		ID string `json:"id"`
	}
	switch status := response.Status; {
	case err != nil:
		return "", err
	case status/100 == 4 && status != http.StatusRequestTimeout:
		return "", statusError("Gmail", status)
	case status != http.StatusOK || json.Unmarshal(response.Body, &sent) != nil || !messageID.MatchString(sent.ID):
		return "", refusal.Uncertain.Errorf("Gmail answered with status %d and no message id", status)
	}
	return sent.ID, nil
}

func (a Account) checkSecret() error {
	if stored, _ := a.gmail.readSecret(); stored != a.secret {
		return refusal.Gateway.Errorf("the secret gmail changed after its account was read")
	}
	return nil
}

// Confirm fails unless the message with the id that Send gave is among the sent ones, and is email.
func (a Account) Confirm(ctx context.Context, id string, email Email) error {
	var message struct {
		ID     string   `json:"id"`
		Labels []string `json:"labelIds"`
		Raw    string   `json:"raw"`
	}
	if err := a.gmail.get(ctx, "/messages/"+id+"?format=raw", &message); err != nil {
		return err
	}
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(message.Raw, "="))
	// check: sent-copy-is-the-email
	if err != nil || message.ID != id || !slices.Contains(message.Labels, "SENT") || !email.isIn(raw) {
		return refusal.Provider.Errorf("the message that Gmail has under that id is not the email, or is not sent")
	}
	return nil
}
