package simulator_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func post(ctx context.Context, client *http.Client, address string) (string, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader("body"))
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(answer)), err
}

func TestOnlyTheGatewayAddsACredential(t *testing.T) {
	r := newRig(t)
	other := r.Serve("other.test", http.Header{"X-Key": {"k"}}, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		_, _ = fmt.Fprintf(w, "%s %s [%s]", request.URL, body, request.Header.Get("X-Key"))
	}))
	for client, key := range map[*http.Client]string{r.HTTPClient(): "[k]", r.PlainClient(): "[]"} {
		answer, err := post(t.Context(), client, "https://other.test/a?b=c")
		expect.OK(t, err)
		expect.Equal(t, answer, "200 https://other.test/a?b=c body "+key)
		_, err = post(t.Context(), client, "https://absent.test/")
		expect.Says(t, err, "Bad Gateway")
	}
	answer, err := post(t.Context(), r.PlainClient(), "https://api.tessie.com"+red+"/command/lock")
	expect.OK(t, err)
	expect.Says(t, answer, "401 ")
	expect.Equal(t, []int{other.Count(), other.Posts(), r.Count(), r.Effects("")}, []int{2, 2, 1, 0})
}

func TestAHandlerLearnsThatItsClientLeft(t *testing.T) {
	r := newRig(t)
	ctx, leave := context.WithCancel(t.Context())
	released := make(chan struct{})
	r.Serve("other.test", nil, http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		leave()
		<-request.Context().Done()
		close(released)
	}))
	_, err := post(ctx, r.PlainClient(), "https://other.test/")
	expect.Says(t, err, "canceled")
	<-released
}
