package compat_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// maker has the real programs store one of everything.
type maker struct {
	*host
	ctx     context.Context
	garage  *simulator.Garage
	answers answers
}

// keep makes a call whose answer must stand for good, so it must not depend on the date.
func (m *maker) keep(method string, request proto.Message, want refusal.Code) {
	m.t.Helper()
	e := m.call(method, request)
	expect.Equal(m.t, e.Refusal, want)
	m.answers.Calls = append(m.answers.Calls, e)
}

func (m *maker) done(_ any, err error) {
	m.t.Helper()
	expect.OK(m.t, err)
}

// wording is a rule put in words, which a later release may put otherwise.
var wording = regexp.MustCompile(`,\s*"text": "(allow|ask|deny) .*"`)

// makeFixture writes a fixture in dir. Only with floods does it have what takes
// thousands of requests to come about: a thinned log, and forgotten task answers.
func makeFixture(t *testing.T, dir string, floods bool) {
	m := &maker{host: newHost(t), ctx: t.Context()}
	var home *time.Location
	m.google, m.garage, home = m.WithWorkflows(20)
	m.setUp()
	harness := m.addHarness()
	authority := m.Serve()
	m.bot = m.PairPhone()
	m.storeGroups()
	m.storeCharging(home)
	m.storeLateness()
	m.awaitNotices()
	expect.Equal(t, authority.Stop(), 0)

	// A restore leaves its time in the database. The workflows came first, since it holds them back.
	m.Run("init", "--restored")
	m.Run("resume")
	authority = m.Serve()
	m.AwaitChannel()
	if floods {
		m.forgetAnswers()
		m.thinLog()
	}
	m.storeProposal()
	m.storeRules()
	m.storeControls()
	m.storeRuns()
	m.storeTasks()
	m.awaitNotices()
	expect.Equal(t, authority.Stop(), 0)

	m.storeUsage(harness)
	m.removeFilledLogFiles()
	m.pauseInReserve()
	m.keepPrinted("notices list --json", "policy show --json", "telegram show --json")
	m.answers.Log = m.verifyLog()
	m.saveFiles(dir, harness)

	authority = m.Serve()
	m.keepLists()
	expect.Equal(t, authority.Stop(), 0)
	saved, err := json.Marshal(m.answers, jsontext.WithIndent(" "), json.Deterministic(true))
	saved = wording.ReplaceAll(bytes.ReplaceAll(saved, []byte(m.Root), []byte(rootPlaceholder)), nil)
	expect.OK(t, err, os.WriteFile(filepath.Join(dir, answersFile), append(saved, '\n'), 0o600))
	for name, data := range readFiles(t, dir) {
		if strings.Contains(data, filepath.Dir(m.Root)+"/") {
			t.Errorf("%s holds a path of this machine", name)
		}
	}
}

// setUp leaves the settings file, Tessie's token and a rule.
func (m *maker) setUp() {
	setup := m.Command("authority", "setup", "--yes", "--token-stdin", "--no-service", "--group", "owner")
	setup.Stdin = strings.NewReader(m.sim.TessieToken())
	setup.Env = []string{
		"HOME=" + m.Root, "PATH=" + os.Getenv("PATH"), "XDG_CONFIG_HOME=" + m.path(configDir),
		"DATA_DIR=" + m.DataDir, "AUTHORITY_RUN_DIR=" + m.RunDir,
		"HTTPS_PROXY=" + string(m.Direct.Proxy), "SSL_CERT_FILE=" + m.Direct.CertFile,
	}
	if result := testbed.Finish(m.t, setup); result.Code != 0 {
		m.t.Fatal(result.Stdout, result.Stderr)
	}
}

// forgetAnswers has one group ask until its earliest task answers are dropped.
func (m *maker) forgetAnswers() {
	filler := func(n int) *pb.PauseTaskRequest {
		return &pb.PauseTaskRequest{
			Group: "busy", RequestId: fmt.Sprint("filler-", n), TaskId: "none", WrittenAt: timestamppb.Now(),
		}
	}
	m.AddGroup("busy", "trusted")
	first := filler(0)
	expect.Equal(m.t, m.call(pb.AuthorityService_PauseTask_FullMethodName, first).Refusal, refusal.TaskNotFound)
	for n := 1; n < 2*task.KeptAnswers; {
		batch := &pb.ChangeTasksRequest{}
		for ; len(batch.Changes) < 256; n++ {
			batch.Changes = append(batch.Changes, &pb.TaskChange{Operation: &pb.TaskChange_Pause{Pause: filler(n)}})
		}
		m.done(m.Agent.ChangeTasks(m.ctx, batch))
	}
	m.keep(pb.AuthorityService_PauseTask_FullMethodName, first, refusal.Uncertain)
}

func (m *maker) logFiles(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(m.path(storeDir), pattern))
	expect.OK(m.t, err)
	return paths
}

// thinLog has refusals logged until the first file is thinned, which is also when a new one begins.
func (m *maker) thinLog() {
	filler := &pb.RunHarnessRequest{
		Group: "control", RequestId: "filler", Name: "unlisted", Subcommand: "x",
		Args: slices.Repeat([]string{strings.Repeat("x", 400)}, 32),
	}
	for len(m.logFiles("effects-*")) == 0 {
		_, err := m.Agent.RunHarness(m.ctx, filler)
		expect.Equal(m.t, rpc.RefusalCode(err), refusal.Denied)
	}
}

// removeFilledLogFiles removes, as an owner may, the old files that hold only what filled the log.
func (m *maker) removeFilledLogFiles() {
	whole := m.logFiles("events-*")
	for _, path := range whole[:len(whole)-1] {
		expect.OK(m.t, os.Remove(path))
	}
}

// pauseInReserve leaves a pause that only the reserve has, as one is that comes while the log is damaged.
func (m *maker) pauseInReserve() {
	path := m.logFiles("events-*")[0]
	sound, err := os.ReadFile(path)
	expect.OK(m.t, err, os.WriteFile(path, slices.Concat(sound, []byte("damaged\n")), 0o600))
	m.Run("pause")
	expect.OK(m.t, os.WriteFile(path, sound, 0o600))
}

func (m *maker) keepPrinted(commands ...string) {
	m.answers.Printed = map[string]jsontext.Value{}
	for _, args := range commands {
		m.answers.Printed[args] = jsontext.Value(m.Run(strings.Fields(args)...))
	}
}

// saveFiles copies what the programs wrote. To keep it small it leaves out the harness's
// program, the answers to fillers, and the reserve's padding, which a start adds again.
func (m *maker) saveFiles(dir string, harness *sample.Harness) {
	venv, wheel := strings.TrimPrefix(harness.Venv, m.Root), strings.TrimPrefix(harness.Entry.Wheel, m.Root)
	var pairs []string
	for placeholder, value := range m.placeholders() {
		pairs = append(pairs, value, placeholder)
	}
	for _, name := range []string{storeDir, "data/tessie-authority", configDir, filepath.Dir(registryFile)} {
		copyFiles(m.t, m.path(name), filepath.Join(dir, name), strings.NewReplacer(pairs...))
	}
	expect.OK(m.t, os.RemoveAll(filepath.Join(dir, venv)), os.Remove(filepath.Join(dir, wheel)))
	query(m.t, dir, "DELETE FROM task_answers WHERE request_id LIKE 'filler-%'")
	query(m.t, dir, "UPDATE settings SET value = replace(value, ?, ?)", m.Root, rootPlaceholder)
	query(m.t, dir, "VACUUM")
	expect.Equal(m.t, len(query(m.t, dir, "SELECT 1 FROM settings WHERE name = 'paused' AND value = 'true'")), 0)
	path := filepath.Join(dir, storeDir, "reserve")
	reserve, err := os.ReadFile(path)
	expect.OK(m.t, err, os.WriteFile(path, bytes.TrimRight(reserve, " "), 0o600))
}

func (m *maker) keepLists() {
	m.keep(pb.AuthorityService_Request_FullMethodName, control("f", "unlock"), refusal.Paused)
	m.keep(pb.AdminService_ListRules_FullMethodName, &pb.ListRulesRequest{}, "")
	m.keep(pb.AdminService_ListGroups_FullMethodName, &pb.ListGroupsRequest{}, "")
	m.keep(pb.AdminService_ListChats_FullMethodName, &pb.ListChatsRequest{}, "")
	m.keep(pb.AdminService_ListTasks_FullMethodName, &pb.ListTasksRequest{}, "")
	m.keep(pb.AdminService_ListTaskRuns_FullMethodName, &pb.ListTaskRunsRequest{TaskId: "failed"}, "")
	m.keep(pb.AdminService_ListJournal_FullMethodName, &pb.ListJournalRequest{}, "")
	m.keep(pb.AdminService_Timezone_FullMethodName, &pb.TimezoneRequest{}, "")
	m.keep(pb.AuthorityService_Policy_FullMethodName, &pb.PolicyRequest{Group: "control"}, "")
	m.keep(pb.AuthorityService_ListHarnesses_FullMethodName,
		&pb.ListHarnessesRequest{Group: "control", Describe: sample.Name}, "")
	m.keep(pb.AuthorityService_RunWorkflow_FullMethodName, &pb.RunWorkflowRequest{
		Group: "owner", Operation: &pb.RunWorkflowRequest_ChargeStatus{ChargeStatus: &pb.NoArguments{}},
	}, "")
}
