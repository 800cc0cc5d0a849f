package upstream

import (
	"context"
	"net/http"

	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
)

// Provider is one host, and what each request to it carries.
type Provider struct {
	Host string
	// Header is added on both routes. It holds no secret.
	Header http.Header
	// Credential is asked before each request on the direct route, and never on
	// the OneCLI route. It is nil if the caller puts the secret in the target.
	Credential Credential
}

// Credential gives the header that proves who is asking. wasRefused says that the
// provider has answered 401 since the last call. Its error is a *Failure.
type Credential func(ctx context.Context, wasRefused bool) (header string, value settings.Secret, err error)

// TessieHost is the host of Tessie's API.
const TessieHost = "api.tessie.com"

// Tessie is Tessie's API, with the token in secrets.
func Tessie(secrets secret.Store) Provider {
	return Provider{Host: TessieHost, Credential: Bearer(secrets, secret.Tessie)}
}

// Bearer sends a stored secret as a bearer token.
func Bearer(secrets secret.Store, name secret.Name) Credential {
	return func(context.Context, bool) (string, settings.Secret, error) {
		token, err := readSecret(secrets, name)
		return "Authorization", "Bearer " + token, err
	}
}

// APIKey sends a stored secret as the whole value of header.
func APIKey(header string, secrets secret.Store, name secret.Name) Credential {
	return func(context.Context, bool) (string, settings.Secret, error) {
		key, err := readSecret(secrets, name)
		return header, key, err
	}
}

func readSecret(secrets secret.Store, name secret.Name) (settings.Secret, error) {
	value, err := secrets.Get(name) // check: secret-read-afresh
	if err != nil {
		return "", fail(HopCredential, "Run authority secret set "+string(name)+". No restart is needed.", "%v", err)
	}
	return value, nil
}
