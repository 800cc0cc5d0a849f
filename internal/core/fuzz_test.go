package core_test

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// A whole line of the reserve holds whatever lies around it, and one with a changed byte does nothing.
func FuzzReserve(f *testing.F) {
	f.Add([]byte("00000000 {\"kind\":\"pa"), []byte("   "), uint8(0), byte(0))
	f.Add([]byte{}, []byte("00000000 "), uint8(41), byte(3))
	const entry = `{"kind":"pause","serial":1,"time":"2030-01-31T09:00:00Z"}`
	f.Fuzz(func(t *testing.T, before, after []byte, at uint8, flip byte) {
		line := fmt.Appendf(nil, "%08x %s", crc32.ChecksumIEEE([]byte(entry)), entry)
		if bytes.Contains(slices.Concat(before, after), []byte("serial")) {
			return
		}
		line[int(at)%len(line)] ^= flip
		config := coretest.Settings(t)
		c, shut := coretest.Open(t, config)
		path := c.Stores.Authority.Join("reserve")
		shut()
		expect.OK(t, os.WriteFile(path, fmt.Appendf(nil, "%s\n%s\n%s", before, line, after), 0o600))
		c, _ = coretest.Open(t, config)
		expect.Equal(t, c.Pause.Check() != nil, flip == 0)
	})
}

// Only a served.json that names this very data directory moves the other two.
func FuzzServed(f *testing.F) {
	f.Add(`{"data_dir":"DATA","ipc_dir":"/ipc","run_dir":"/run"}`)
	f.Add(`{"data_dir":"DATA/copy","ipc_dir":"/ipc","run_dir":"/run"}`)
	config := coretest.Settings(f)
	dir := filepath.Join(config.DataDir, state.AuthorityDir)
	expect.OK(f, os.MkdirAll(dir, 0o700))
	f.Fuzz(func(t *testing.T, text string) {
		saved := []byte(strings.ReplaceAll(text, "DATA", config.DataDir))
		expect.OK(t, os.WriteFile(filepath.Join(dir, "served.json"), saved, 0o600))
		got := core.LastServed(*config)
		if *got == *config {
			return
		}
		var said map[string]any
		expect.OK(t, json.Unmarshal(saved, &said))
		want := *config
		want.IPCDir, _ = said["ipc_dir"].(string)
		want.RunDir, _ = said["run_dir"].(string)
		expect.Equal(t, said["data_dir"], any(config.DataDir))
		expect.Equal(t, *got, want)
	})
}
