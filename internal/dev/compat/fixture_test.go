package compat_test

import (
	"database/sql"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// A fixture is laid out as a host's root is, and has its answers beside that.
const (
	answersFile  = "answers.json"
	storeDir     = "data/authority"
	databaseFile = storeDir + "/state.db"
	configDir    = "config"
	settingsFile = configDir + "/host-authority/env"
	registryFile = "harness/cli-anything.json"
)

// rootPlaceholder stands for the host's root in a fixture.
const rootPlaceholder = "/fixture"

// answers is what a release said of its own data.
type answers struct {
	Log audit.Summary `json:"log"`
	// Printed has the JSON that commands printed while the service was stopped, by their arguments.
	Printed map[string]jsontext.Value `json:"printed,omitempty"`
	Calls   []exchange                `json:"calls"`
}

// exchange is a call that has no new effect, and its answer.
type exchange struct {
	Method   string         `json:"method"`
	Request  jsontext.Value `json:"request"`
	Response jsontext.Value `json:"response,omitzero"`
	Refusal  refusal.Code   `json:"refusal,omitzero"`
}

// host has every power on.
type host struct {
	*testbed.Host
	t      *testing.T
	sim    *simulator.Simulator
	google *simulator.Google
	bot    *simulator.Telegram
}

func newHost(t *testing.T) *host {
	h := &host{Host: testbed.New(t), t: t}
	h.sim = h.Simulator()
	h.TessieEnabled = true
	h.TasksEnabled = true
	h.HarnessRegistry = h.path(registryFile)
	return h
}

// placeholders has what differs from host to host, by the text that stands for it in a fixture.
func (h *host) placeholders() map[string]string {
	var user struct {
		ClientSecret string `json:"client_secret"`
		RefreshToken string `json:"refresh_token"`
	}
	expect.OK(h.t, json.Unmarshal([]byte(h.google.AuthorizedUser()), &user))
	return map[string]string{
		rootPlaceholder:           h.Root,
		"SIMULATOR_CERT_FILE":     h.Direct.CertFile,
		"SIMULATOR_PROXY":         string(h.Direct.Proxy),
		"SIMULATOR_TESSIE_TOKEN":  h.sim.TessieToken(),
		"SIMULATOR_BOT_TOKEN":     h.bot.Token,
		"SIMULATOR_MAPS_KEY":      h.google.MapsKey(),
		"SIMULATOR_CLIENT_SECRET": user.ClientSecret,
		"SIMULATOR_REFRESH_TOKEN": user.RefreshToken,
	}
}

func (h *host) path(name string) string { return filepath.Join(h.Root, name) }

// describe finds a method that is named as in "/authority.v1.AdminService/Status".
func (h *host) describe(method string) protoreflect.MethodDescriptor {
	name := protoreflect.FullName(strings.ReplaceAll(method[1:], "/", "."))
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	expect.OK(h.t, err)
	return found.(protoreflect.MethodDescriptor)
}

func (h *host) call(method string, request proto.Message) exchange {
	h.t.Helper()
	conn, response := h.AgentConn, dynamicpb.NewMessage(h.describe(method).Output())
	if strings.Contains(method, "AdminService") {
		conn = h.AdminConn
	}
	failure := conn.Invoke(h.t.Context(), method, request, response)
	e := exchange{Method: method, Refusal: rpc.RefusalCode(failure)}
	var err error
	if e.Refusal == "" {
		e.Response, err = protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(response)
		expect.OK(h.t, failure, err)
	}
	e.Request, err = protojson.Marshal(request)
	expect.OK(h.t, err)
	return e
}

func (h *host) verifyLog() (summary audit.Summary) {
	h.t.Helper()
	expect.OK(h.t, json.Unmarshal([]byte(h.Run("log", "verify", "--json")), &summary))
	return summary
}

// readFiles returns every file beneath dir, by its path from there.
func readFiles(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	expect.OK(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(data)
		return err
	}))
	return files
}

// copyFiles gives the copies the modes of a store, which Git does not keep. It
// applies replacer to all but the database, whose texts have stored lengths.
func copyFiles(t *testing.T, from, to string, replacer *strings.Replacer) {
	t.Helper()
	for name, data := range readFiles(t, from) {
		if !strings.Contains(name, filepath.Base(databaseFile)) {
			data = replacer.Replace(data)
		}
		path := filepath.Join(to, name)
		expect.OK(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(data), 0o600))
	}
}

// query runs SQL on the database beneath root, which no program may have open. Each value comes as text.
func query(t *testing.T, root, statement string, args ...any) (values []string) {
	t.Helper()
	db, err := sql.Open("sqlite", filepath.Join(root, databaseFile))
	expect.OK(t, err)
	defer db.Close()
	rows, err := db.QueryContext(t.Context(), statement, args...)
	expect.OK(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		expect.OK(t, rows.Scan(&value))
		values = append(values, value)
	}
	expect.OK(t, rows.Err())
	return values
}

func tables(t *testing.T, root string) []string {
	return query(t, root, "SELECT name FROM sqlite_schema WHERE type = 'table'")
}
