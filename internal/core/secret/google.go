package secret

import (
	"fmt"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/settings"
)

type authorizedUser struct {
	Type         string `json:"type,omitzero"`
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret"`
	RefreshToken string `json:"refresh_token"`
}

// parseAuthorizedUser keeps only what a refresh needs of Google's file, and so no
// address to which the token could be sent. Some of Google's libraries write no type.
func parseAuthorizedUser(name Name, file []byte) (settings.Secret, error) {
	var user authorizedUser
	if json.Unmarshal(file, &user) != nil {
		return "", fmt.Errorf("the secret %s is not one JSON object; "+
			"give Google's authorized_user file on standard input", name)
	}
	isUser := user.Type == "" || user.Type == "authorized_user"
	if !isUser || user.ClientID == "" || user.ClientSecret == "" || user.RefreshToken == "" {
		return "", fmt.Errorf("the secret %s is not Google's authorized_user file, which has a client_id, "+
			"a client_secret and a refresh_token; "+
			"an OAuth client's own file or a service account's key will not do", name)
	}
	kept, err := json.Marshal(user)
	return settings.Secret(kept), err
}
