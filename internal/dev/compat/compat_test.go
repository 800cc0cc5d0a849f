package compat_test

import (
	"bytes"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

var toMake = flag.String("make", "", "first store this build's data under this `name` in testdata")

func TestMain(m *testing.M) { testbed.Main(m) }

// A version's directory holds these two.
const (
	dataDir     = "data"
	answersFile = "answers.json"
)

// answers is what a version said of its own data.
type answers struct {
	Log   audit.Summary `json:"log"`
	Calls []exchange    `json:"calls"`
}

// exchange is a call that has no new effect, and its answer.
type exchange struct {
	Method   string         `json:"method"`
	Request  jsontext.Value `json:"request"`
	Response jsontext.Value `json:"response,omitzero"`
	Refusal  refusal.Code   `json:"refusal,omitzero"`
}

// host has every power on. Its registry is empty, so no harness can run.
type host struct {
	*testbed.Host
	t   *testing.T
	sim *simulator.Simulator
}

func newHost(t *testing.T) *host {
	h := &host{Host: testbed.New(t), t: t}
	h.sim, h.TasksEnabled, h.HarnessRegistry = h.WithTessie(), true, filepath.Join(h.Root, "empty.json")
	expect.OK(t, os.WriteFile(h.HarnessRegistry, []byte(`{"version":1,"harnesses":[]}`), 0o600))
	return h
}

// describe finds a method that is named as in "/authority.v1.AdminService/Status".
func (h *host) describe(method string) protoreflect.MethodDescriptor {
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(method[1:], "/", ".")))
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

// copyPrivately copies files with the modes of a store. Git keeps neither those
// nor empty directories.
func copyPrivately(t *testing.T, from, to string) {
	t.Helper()
	expect.OK(t, fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(from, name))
		expect.OK(t, err, os.MkdirAll(filepath.Dir(filepath.Join(to, name)), 0o700))
		return os.WriteFile(filepath.Join(to, name), data, 0o600)
	}))
}

// withoutAdditions drops from got the fields that want's version did not have.
func withoutAdditions(got, want any) any {
	switch got := got.(type) {
	case map[string]any:
		known, _ := want.(map[string]any)
		for key := range got {
			if _, had := known[key]; had {
				got[key] = withoutAdditions(got[key], known[key])
			} else {
				delete(got, key)
			}
		}
	case []any:
		known, _ := want.([]any)
		for i := range min(len(got), len(known)) {
			got[i] = withoutAdditions(got[i], known[i])
		}
	}
	return got
}

func (h *host) answersAs(want exchange) {
	h.t.Helper()
	request := dynamicpb.NewMessage(h.describe(want.Method).Input())
	expect.OK(h.t, protojson.Unmarshal(want.Request, request))
	// An untrusted group is denied, so its stored answers show only while it is trusted.
	if field := request.Descriptor().Fields().ByName("group"); field != nil && strings.Contains(want.Method, "AuthorityService") {
		folder := request.Get(field).String()
		if regexp.MustCompile(`(?m)^` + folder + ` +\S+ +untrusted`).MatchString(h.Run("group", "list")) {
			expect.Equal(h.t, h.call(want.Method, request).Refusal, refusal.Denied)
			h.Run("group", "set", folder, "--tier", "trusted")
			defer h.Run("group", "set", folder, "--tier", "untrusted")
		}
	}
	var trees [2]any
	for i, e := range []exchange{h.call(want.Method, request), want} {
		encoded, err := json.Marshal(e)
		expect.OK(h.t, err, json.Unmarshal(encoded, &trees[i]))
	}
	expect.Equal(h.t, withoutAdditions(trees[0], trees[1]), trees[1])
}

func TestEveryVersionsDataOpensWhole(t *testing.T) {
	if *toMake != "" {
		makeFixture(t, filepath.Join("testdata", *toMake))
	}
	versions, err := os.ReadDir("testdata")
	expect.OK(t, err)
	for _, version := range versions {
		dir := filepath.Join("testdata", version.Name())
		t.Run(version.Name()+" restored", func(t *testing.T) { expectOpensWhole(t, dir, true) })
	}
	// Later versions' data has a mark, which no copy of it can pass for.
	t.Run("v0.1 in place", func(t *testing.T) { expectOpensWhole(t, filepath.Join("testdata", "v0.1"), false) })
}

// recordStart has a copied fixture pass for data that release 0.1 last served where it now lies.
func (h *host) recordStart() {
	store, err := heldfs.Open(filepath.Join(h.DataDir, "authority"))
	expect.OK(h.t, err)
	defer store.Close()
	log, err := audit.Open(store, audit.DefaultRetention)
	expect.OK(h.t, err)
	expect.OK(h.t, log.Record(audit.Event{Kind: audit.KindService, Action: "start", Verdict: audit.Done}), log.Close())
}

func expectOpensWhole(t *testing.T, dir string, restored bool) {
	saved, err := os.ReadFile(filepath.Join(dir, answersFile))
	var want answers
	expect.OK(t, err, json.Unmarshal(saved, &want))
	h := newHost(t)
	expect.OK(t, os.RemoveAll(h.DataDir))
	copyPrivately(t, filepath.Join(dir, dataDir), h.DataDir)
	expect.Equal(t, h.verifyLog(), want.Log)
	records := h.Run("log")
	database := filepath.Join(dataDir, "authority", "state.db")
	stored, err := os.ReadFile(filepath.Join(dir, database))
	expect.Says(t, h.Run("journal", "list"), "resolved")
	afterReading, readErr := os.ReadFile(filepath.Join(h.Root, database))
	if expect.OK(t, err, readErr); !bytes.Equal(stored, afterReading) {
		t.Error("a command that only reads changed the database")
	}

	if !restored {
		h.recordStart()
	}

	// The second start opens what the first migrated.
	for range 2 {
		authority := h.Serve()
		expect.Equal(t, strings.Contains(h.Run("status"), "restored or copied"), restored)
		for _, call := range want.Calls {
			h.answersAs(call)
		}
		expect.Equal(t, authority.Stop(), 0)
	}
	expect.Equal(t, h.sim.Posts(), 0)
	if now := h.verifyLog(); now.Last <= want.Log.Last || !strings.HasPrefix(h.Run("log"), records) {
		t.Errorf("the log did not go on from %+v: %+v", want.Log, now)
	}
}
