package upstream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/go-json-experiment/json"
	"golang.org/x/oauth2"
	"golang.org/x/sync/semaphore"

	"github.com/host-authority/host-authority/internal/core/settings"
)

// googleTokens is fixed: a token_uri in a credential file is not followed.
const googleTokens = "oauth2.googleapis.com" //nolint:gosec // a host, not a credential

// AuthorizedUser sends access tokens that Google gives for the authorized_user
// JSON that read returns. They are fetched over the direct route, and each is
// kept until it expires, is refused or the JSON changes. fix is what the owner is
// told to do if the JSON is missing or refused.
func AuthorizedUser(read func() (settings.Secret, error), fix string, config settings.Direct) Credential {
	user := &authorizedUser{read: read, fix: fix, config: config, turn: semaphore.NewWeighted(1)}
	return user.credential
}

type authorizedUser struct {
	read   func() (settings.Secret, error)
	fix    string
	config settings.Direct

	turn  *semaphore.Weighted // guards the rest; unlike a mutex, it lets a waiter leave
	saved settings.Secret
	token *oauth2.Token
}

func (u *authorizedUser) credential(ctx context.Context, wasRefused bool) (string, settings.Secret, error) {
	saved, err := u.read()
	if err != nil {
		return "", "", fail(HopCredential, u.fix, "%v", err)
	}
	if err := u.turn.Acquire(ctx, 1); err != nil {
		return "", "", fail(HopCredential, forHost(fixNetwork, googleTokens), "no access token came").because(ctx, nil)
	}
	defer u.turn.Release(1)
	if wasRefused || saved != u.saved || !u.token.Valid() {
		u.saved = saved
		if u.token, err = u.refresh(ctx); err != nil {
			return "", "", err
		}
	}
	return "Authorization", settings.Secret("Bearer " + u.token.AccessToken), nil
}

// refresh passes on no error of the libraries, since those quote what they read.
func (u *authorizedUser) refresh(ctx context.Context) (*oauth2.Token, error) {
	var file struct {
		ClientID     string `json:"client_id"`
		ClientSecret string `json:"client_secret"`
		RefreshToken string `json:"refresh_token"`
	}
	if json.Unmarshal([]byte(u.saved), &file) != nil || file.ClientID == "" || file.RefreshToken == "" {
		return nil, fail(HopCredential, u.fix, "the secret is not Google's authorized_user JSON")
	}
	form := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	client := NewDirect(Provider{Host: googleTokens, Header: form}, u.config)
	defer client.Close()
	endpoint := oauth2.Endpoint{TokenURL: "https://" + googleTokens + "/token", AuthStyle: oauth2.AuthStyleInParams}
	app := oauth2.Config{ClientID: file.ClientID, ClientSecret: file.ClientSecret, Endpoint: endpoint}
	ctx = context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: queryTransport{client}})
	token, err := app.TokenSource(ctx, &oauth2.Token{RefreshToken: file.RefreshToken}).Token()
	if failure, ok := errors.AsType[*Failure](err); ok {
		return nil, failure
	}
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, fail(HopCredential, u.fix, "Google gave no access token (status %d)", refused.Response.StatusCode)
	}
	if err != nil || !isPrintable(token.AccessToken) {
		return nil, fail(HopCredential, u.fix, "Google's answer holds no access token")
	}
	return token, nil
}

// queryTransport lets a library make its POST as a Query. The answer has no
// Location header, so no redirect is followed.
type queryTransport struct{ client *Client }

// RoundTrip implements http.RoundTripper.
func (t queryTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	defer request.Body.Close()
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	response, err := t.client.Query(request.Context(), request.URL.RequestURI(), body)
	if err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode: response.Status, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(response.Body)),
	}, nil
}
