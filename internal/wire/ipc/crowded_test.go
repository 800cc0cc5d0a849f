package ipc_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func TestCrowdedPayloadIsNotDecoded(t *testing.T) {
	const room = 1024 - 9 // two keys with their values, a third key, and four brackets
	for args, crowded := range map[int]bool{room: false, room + 1: true} {
		file, err := ipc.Request{ID: "r", Body: ipc.RunHarness{Name: "n", Subcommand: "s", Args: make([]string, args)}}.Encode()
		expect.OK(t, err)
		_, request, err := ipc.ParseRequest(file)
		expect.Equal(t, []any{errors.Is(err, ipc.ErrCrowded), request.Body == nil, request.ID}, []any{crowded, crowded, "r"})
	}
}

func TestLargestValidPayloadFitsAndOneMuchLargerDoesNot(t *testing.T) {
	for count, crowded := range map[int]bool{32 + 16 + 2: false, 55: true} {
		escaped := `"` + strings.Repeat(`\ud83c\udf31`, 400) + `", `
		_, _, err := ipc.ParseRequest([]byte(`{"type":"cli_anything","requestId":"r","payload":{"args":[` + strings.Repeat(escaped, count) + `""]}}`))
		expect.Equal(t, []bool{errors.Is(err, ipc.ErrCrowded), err != nil}, []bool{crowded, crowded})
	}
}
