package compat_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestEveryReleasesDataOpensWhole(t *testing.T) {
	t.Parallel()
	releases, err := os.ReadDir("testdata")
	expect.OK(t, err)
	for _, release := range releases {
		for name, inPlace := range map[string]bool{"in_place": true, "restored": false} {
			t.Run(release.Name()+"/"+name, func(t *testing.T) {
				t.Parallel()
				expectOpensWhole(t, filepath.Join("testdata", release.Name()), inPlace)
			})
		}
	}
}

func expectOpensWhole(t *testing.T, dir string, inPlace bool) {
	h, want := install(t, dir)
	stored := readFiles(t, h.Root)[databaseFile]
	expect.Equal(t, h.verifyLog(), want.Log)
	records := h.Run("log")
	expect.Says(t, h.Run("journal", "list"), "resolved")
	for args, printed := range want.Printed {
		h.expectSame([]byte(h.Run(strings.Fields(args)...)), printed)
	}
	if readFiles(t, h.Root)[databaseFile] != stored {
		t.Error("a command that only reads changed the database")
	}

	if inPlace {
		h.passForOriginal()
		h.expectMigrationKeepsRows()
	}
	// The second start opens what the first one wrote.
	for range 2 {
		authority := h.Serve()
		expect.Equal(t, strings.Contains(h.Run("status"), "restored or copied"), !inPlace)
		for _, call := range want.Calls {
			h.expectAnswer(call)
		}
		expect.Equal(t, authority.Stop(), 0)
	}
	if _, err := os.Stat(filepath.Join(dir, settingsFile)); err == nil {
		h.expectSettingsAndSecretsWork()
	}
	expect.Equal(t, h.sim.Posts(), 0)
	if now := h.verifyLog(); now.Last <= want.Log.Last || !strings.HasPrefix(h.Run("log"), records) {
		t.Errorf("the log did not go on from %+v: %+v", want.Log, now)
	}
}

// install returns a host that has a copy of the fixture in dir, and the program that its registry names.
func install(t *testing.T, dir string) (h *host, want answers) {
	h = newHost(t)
	h.google, h.bot = h.sim.ServeGoogle(), h.sim.Telegram()
	h.sim.ServeGmail(h.google)
	h.bot.SetBlocked(testbed.PhoneUser, false)
	_, err := sample.Install(filepath.Dir(h.HarnessRegistry))
	expect.OK(t, err, os.Remove(h.HarnessRegistry))
	var pairs []string
	for placeholder, value := range h.placeholders() {
		pairs = append(pairs, placeholder, value)
	}
	copyFiles(t, dir, h.Root, strings.NewReplacer(pairs...))
	saved, err := os.ReadFile(h.path(answersFile))
	expect.OK(t, err, json.Unmarshal(saved, &want))
	return h, want
}

// passForOriginal makes the copy look as if its release had last served it where it now lies.
func (h *host) passForOriginal() {
	store, err := heldfs.Open(h.path(storeDir))
	expect.OK(h.t, err)
	defer store.Close()
	marks := query(h.t, h.Root, "SELECT value FROM settings WHERE name = 'mark'")
	if len(marks) == 0 { // 0.1 had none, and its last start tells instead
		log, err := audit.Open(store, audit.DefaultRetention)
		expect.OK(h.t, err)
		start := audit.Event{Kind: audit.KindService, Action: "start", Verdict: audit.Done}
		expect.OK(h.t, log.Record(start), log.Close())
		return
	}
	tessie, err := heldfs.Open(h.path("data/tessie-authority"))
	expect.OK(h.t, err)
	defer tessie.Close()
	number := strings.Fields(marks[0])[0]
	born, err := store.Born("mark-" + number)
	expect.OK(h.t, err)
	maskBorn, err := tessie.Born(".agent-empty") // the first command made it
	expect.OK(h.t, err)
	mark := fmt.Sprintf("%s %d %d", number, born.UnixNano(), maskBorn.UnixNano())
	query(h.t, h.Root, "UPDATE settings SET value = ? WHERE name = 'mark'", mark)
}

// movedTables says where a migration put the rows of each table that it dropped.
var movedTables = map[string]string{"harness_rules": "rules"}

// changingRows are the settings that opening the data directory brings up to date, and counters of dropped tables.
var changingRows = regexp.MustCompile(`^'(mark|configured-paths|paused|revocation_serial|harness_rules)',`)

// expectMigrationKeepsRows also covers the rows that no command shows once they are some days old.
func (h *host) expectMigrationKeepsRows() {
	h.t.Helper()
	columns, before := map[string]string{}, map[string][]string{}
	rows := func(table, from string) []string {
		return query(h.t, h.Root, "SELECT concat_ws(',', "+columns[table]+") FROM "+from)
	}
	for _, table := range tables(h.t, h.Root) {
		const quoted = `SELECT group_concat('quote("' || name || '")') FROM pragma_table_info(?)`
		columns[table] = query(h.t, h.Root, quoted, table)[0]
		before[table] = rows(table, table)
	}
	h.Run("init")
	for table, stored := range before {
		after := rows(table, cmp.Or(movedTables[table], table))
		for _, row := range stored {
			if !slices.Contains(after, row) && !changingRows.MatchString(row) {
				h.t.Errorf("%s has lost the row %s", table, row)
			}
		}
	}
}

// expectSettingsAndSecretsWork starts a service that has only the settings file to find the data directory,
// the route and the simulator by, and only the stored secrets to get in with.
func (h *host) expectSettingsAndSecretsWork() {
	h.t.Helper()
	serve := h.Command("authority", "serve")
	serve.Env = []string{"HOME=" + h.Root, "XDG_CONFIG_HOME=" + h.path(configDir)}
	authority := h.Start(serve)
	expect.Eventually(h.t, "the authority serves", h.Serving)
	h.AwaitChannel()
	report := strings.Join(strings.Fields(h.Try("doctor").Stdout), " ")
	expect.Says(h.t, report,
		"ok route direct", "ok telegram bot", "ok enrollment", "ok calendar", "ok maps", "ok gmail")
	expect.Equal(h.t, authority.Stop(), 0)
}

func (h *host) expectAnswer(want exchange) {
	h.t.Helper()
	request := dynamicpb.NewMessage(h.describe(want.Method).Input())
	expect.OK(h.t, protojson.Unmarshal(want.Request, request))
	// An untrusted group is denied, so its stored answers show only while it is trusted.
	field := request.Descriptor().Fields().ByName("group")
	if field != nil && strings.Contains(want.Method, "AuthorityService") {
		folder := request.Get(field).String()
		if regexp.MustCompile(`(?m)^` + folder + ` +\S+ +untrusted`).MatchString(h.Run("group", "list")) {
			expect.Equal(h.t, h.call(want.Method, request).Refusal, refusal.Denied)
			h.Run("group", "set", folder, "--tier", "trusted")
			defer h.Run("group", "set", folder, "--tier", "untrusted")
		}
	}
	got, gotErr := json.Marshal(h.call(want.Method, request))
	wanted, wantedErr := json.Marshal(want)
	expect.OK(h.t, gotErr, wantedErr)
	h.expectSame(got, wanted)
}

// expectSame compares two JSON texts, and lets got have fields that want's release did not have.
func (h *host) expectSame(got, want []byte) {
	h.t.Helper()
	var gotTree, wantTree any
	expect.OK(h.t, json.Unmarshal(got, &gotTree), json.Unmarshal(want, &wantTree))
	expect.Equal(h.t, withoutAdditions(gotTree, wantTree), wantTree)
}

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
