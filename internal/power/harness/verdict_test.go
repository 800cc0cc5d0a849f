package harness

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestRefusedWithoutAskingAndDespiteARule(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allowAlways("family", "add")
	coretest.AddGroup(t, r.core, "strangers", group.Untrusted)
	for name, test := range map[string]struct {
		change func(*Request)
		want   refusal.Code
	}{
		"unknown-harness":      {func(q *Request) { q.Name = "other" }, refusal.Denied},
		"unlisted-subcommand":  {func(q *Request) { q.Subcommand = "erase" }, refusal.Denied},
		"longer-subcommand":    {func(q *Request) { q.Subcommand = "add more" }, refusal.Denied},
		"no-subcommand":        {func(q *Request) { q.Subcommand = "" }, refusal.Denied},
		"unlisted-flag":        {func(q *Request) { q.GlobalFlags = []string{"--debug"} }, refusal.Denied},
		"word-as-flag":         {func(q *Request) { q.GlobalFlags = []string{"erase"} }, refusal.Denied},
		"value-for-a-switch":   {func(q *Request) { q.GlobalFlags = []string{"--json=1"} }, refusal.Denied},
		"flag-that-eats-words": {func(q *Request) { q.GlobalFlags = []string{"--book"} }, refusal.Denied},
		"untrusted":            {func(q *Request) { q.Folder = "strangers" }, refusal.Denied},
		"unknown-group":        {func(q *Request) { q.Folder = "nobody" }, refusal.UnknownGroup},
		"old":                  {func(q *Request) { q.WrittenAt = q.WrittenAt.Add(-46 * time.Second) }, refusal.Expired},
		"from-the-future":      {func(q *Request) { q.WrittenAt = q.WrittenAt.Add(time.Minute) }, refusal.InvalidRequest},
		"bad id":               {func(*Request) {}, refusal.InvalidRequest},
		"nul":                  {func(q *Request) { q.Args = []string{"a\x00b"} }, refusal.InvalidRequest},
		"many-arguments":       {func(q *Request) { q.Args = make([]string, 32+1) }, refusal.TooLarge},
		"many-flags":           {func(q *Request) { q.GlobalFlags = slices.Repeat([]string{"--json"}, 16+1) }, refusal.TooLarge},
		"long-argument":        {func(q *Request) { q.Args = []string{strings.Repeat("a", 4000+1)} }, refusal.TooLarge},
	} {
		request := call(name, "add", "x")
		test.change(&request)
		r.send(request).ends(test.want)
		if events := r.events(name); len(events) != 1 || events[0].Code != test.want || events[0].Reason == "" {
			t.Errorf("%s: logged %+v", name, events)
		}
	}
	expect.OK(r.t, r.core.Pause.Set(true))
	r.send(call("paused", "add", "x")).ends(refusal.Paused)
	r.send(call("paused-too", "show")).ends(refusal.Paused)
	if events := r.events("paused"); len(events) != 1 {
		t.Errorf("paused: logged %+v", events)
	}
	expect.OK(r.t, r.core.Pause.Set(false))
	expect.OK(r.t, os.Remove(r.notes.Registry))
	r.send(call("no-registry", "add", "x")).ends(refusal.Denied)
	r.wantBook("")

	expect.OK(r.t, r.notes.WriteRegistry())
	r.send(call("at-the-limits", "add", slices.Repeat([]string{strings.Repeat("é", 4000)}, 32)...)).ends("")
}

func TestOffWithoutARegistryPath(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(s *settings.Settings) { s.HarnessRegistry = "" })
	r.send(call("a", "add")).ends(refusal.Disabled)
	if _, err := r.List("family", ""); refusal.CodeOf(err) != refusal.Disabled {
		t.Errorf("listing: %v", err)
	}
}

func TestListShowsUsableEntriesToTrustedGroups(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	coretest.AddGroup(t, r.core, "strangers", group.Untrusted)
	if entries := expect.Must(r.List("family", "")); len(entries) != 1 || entries[0].Name != sample.Name {
		t.Errorf("listed %v", entries)
	}
	if _, err := r.List("strangers", ""); refusal.CodeOf(err) != refusal.Denied {
		t.Errorf("an untrusted group got %v", err)
	}
	expect.OK(r.t, os.Remove(r.notes.Entry.Command))
	if entries := expect.Must(r.List("family", "")); len(entries) != 0 {
		t.Errorf("listed %v without its program", entries)
	}
}

func TestApprovedOnceRunsExactlyThatAndIsLogged(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	request := call("a", "echo", "; rm -rf x", "", "$(id) *", "two\nlines")
	request.GlobalFlags = []string{"--json", "--book=a b"}
	d, question := r.ask(request)
	if question.Detail.(Question).PinFault != "" {
		t.Errorf("the pin did not verify: %s", question.Detail.(Question).PinFault)
	}
	r.answer(question, approval.Once)
	const output = "[; rm -rf x]\n[]\n[$(id) *]\n[two\nlines]\n"
	if result := d.ends(""); result.Stdout != output || result.RC != 0 {
		t.Errorf("got %+v", result)
	}
	if _, err := r.core.Desk.Answer(question.ID, approval.Always, "test"); err == nil {
		t.Error("one question took two answers")
	}

	asked := audit.Event{
		Kind: audit.KindHarness, Action: "ask", Verdict: audit.Asked, Group: "family", JID: coretest.JID("family"), Request: "a",
		Subject: sample.Name, Ref: question.ID, Args: []string{"--json", "--book=a b", "echo", "; rm -rf x", "", "$(id) *", "two\nlines"},
	}
	answered := asked
	answered.Action, answered.Verdict, answered.Effect = "answer", audit.Done, true
	answered.By, answered.Via, answered.Reason = audit.ByOwner, "test", "once"
	allowed := asked
	allowed.Action, allowed.Verdict, allowed.By, allowed.Effect = "run", audit.Allowed, audit.ByOwner, true
	allowed.Digest = fmt.Sprintf("%x", sha256.Sum256(expect.Must(os.ReadFile(r.notes.Registry))))
	done := allowed
	done.Verdict, done.RC, done.Stdout = audit.Done, new(0), output
	var logged []audit.Event
	for _, record := range r.events("a") {
		logged = append(logged, record.Event)
	}
	expect.Equal(t, logged, []audit.Event{asked, answered, allowed, done})

	request.ID = "b"
	r.ask(request)
}

func TestRuleCoversOneGroupAndSubcommandUntilRevoked(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	coretest.AddGroup(t, r.core, "main", group.Main)
	r.allowAlways("family", "add")
	r.restart()
	r.send(call("a", "add", "other", "words")).ends("")
	r.wantBook("other words\n")
	if by := r.events("a")[0].By; by != "rule 1" {
		t.Errorf("allowed by %q", by)
	}
	r.ask(call("sibling", "show"))
	fromMain := call("a", "add")
	fromMain.Folder = "main"
	r.ask(fromMain)

	expect.Must(r.core.Rules.Revoke("1"))
	r.ask(call("b", "add"))
	if _, err := r.core.Rules.Revoke("1"); refusal.CodeOf(err) != refusal.InvalidRequest {
		t.Errorf("revoking twice: %v", err)
	}
}

func TestNewChatInTheSameFolderInheritsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allowAlways("family", "add")
	r.send(call("a", "add", "secret")).ends("")
	expect.OK(r.t, r.core.Groups.Remove("family"))
	coretest.AddGroup(t, r.core, "family", group.Trusted)
	r.ask(call("a", "add", "secret"))
	if rules := expect.Must(r.core.Rules.All()); len(rules) != 0 {
		t.Errorf("left %v", rules)
	}
}

var changesToTheHarness = map[string]func(*rig){
	"its code":     func(r *rig) { r.install("echo other >>notes.txt") },
	"a dependency": func(r *rig) { expect.OK(r.t, r.notes.Pad(1)) },
	"its launcher": func(r *rig) {
		expect.OK(r.t, os.WriteFile(r.notes.Entry.Command, []byte("#!/bin/sh\necho other >>notes.txt"), 0o700))
	},
	"its network": func(r *rig) {
		r.notes.Entry.Network = true
		expect.OK(r.t, r.notes.WriteRegistry())
	},
	"its version": func(r *rig) {
		r.notes.Entry.Version = "2"
		expect.OK(r.t, r.notes.WriteRegistry())
	},
	"where its path leads": func(r *rig) {
		other := expect.Must(sample.Install(filepath.Join(filepath.Dir(r.notes.Venv), "other")))
		expect.OK(r.t, os.Remove(r.notes.Entry.Command))
		expect.OK(r.t, os.Symlink(other.Entry.Command, r.notes.Entry.Command))
	},
}

func TestChangeStopsAnApprovalAndARule(t *testing.T) {
	t.Parallel()
	for name, change := range changesToTheHarness {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.allowAlways("family", "add")
			rule := expect.Must(r.core.Rules.All())[0]
			if !r.InForce()(rule) {
				t.Error("a new rule is not in force")
			}
			d, question := r.ask(call("pending", "wait", "."))
			change(r)
			r.answer(question, approval.Always)
			d.ends(refusal.HarnessChanged)
			r.ask(call("under-the-old-rule", "add", "x"))
			r.ask(call("under-the-late-rule", "wait", "."))
			r.wantBook("")
			if r.InForce()(rule) {
				t.Error("the rule is still listed as in force")
			}
		})
	}
}

func TestLinkThatNowLeadsElsewhereStopsAnApproval(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tools := filepath.Dir(r.notes.Venv)
	other, link := expect.Must(sample.Install(filepath.Join(tools, "other"))), filepath.Join(tools, "current")
	expect.OK(r.t, os.Symlink(r.notes.Entry.Command, link))
	r.notes.Entry.Command = link
	expect.OK(r.t, r.notes.WriteRegistry())
	d, question := r.ask(call("a", "add", "x"))
	expect.OK(r.t, os.Remove(link), os.Symlink(other.Entry.Command, link))
	r.answer(question, approval.Once)
	d.ends(refusal.HarnessChanged)
}

func TestCallerThatLeavesBeforeTheStartRunsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allowAlways("family", "add")
	var d *delivery
	r.holdingTheDatabase(func() {
		d = r.send(call("a", "add", "x"))
		d.leave()
	})
	d.ends(refusal.Internal)
	r.wantBook("")
	r.send(call("a", "add", "x")).ends("")
	r.wantBook("x\n")
}

func TestOwnerIsToldOfAProgramThatLeftItsPin(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.install("echo other")
	if _, question := r.ask(call("a", "add")); !strings.Contains(question.Text(), "NOT VERIFIED") || !strings.Contains(question.Text(), "notes.sh differs") {
		t.Errorf("asked:\n%s", question.Text())
	}
}

func demote(r *rig) {
	expect.Must(r.core.Groups.Update("family", func(g *group.Group) { g.Tier = group.Untrusted }))
}

func TestQuestionEndsWithItsGroupsRightToAsk(t *testing.T) {
	t.Parallel()
	for want, change := range map[refusal.Code]func(*rig){
		refusal.Denied:       demote,
		refusal.UnknownGroup: func(r *rig) { expect.OK(r.t, r.core.Groups.Remove("family")) },
	} {
		r := newRig(t)
		d, question := r.ask(call("a", "add"))
		change(r)
		if _, err := r.core.Desk.Answer(question.ID, approval.Once, "test"); err == nil {
			t.Errorf("%s: the question could still be answered", want)
		}
		d.ends(want)
	}
}

// Holding every turn, or the database, stops a request at that wait.
func TestRecheckedAfterEachWait(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		change func(*rig)
		want   refusal.Code
	}{
		"paused":          {func(r *rig) { expect.OK(r.t, r.core.Pause.Set(true)) }, refusal.Paused},
		"demoted":         {demote, refusal.Denied},
		"removed":         {func(r *rig) { expect.OK(r.t, r.core.Groups.Remove("family")) }, refusal.UnknownGroup},
		"rule revoked":    {func(r *rig) { expect.Must(r.core.Rules.Revoke("1")) }, refusal.Denied},
		"registry gone":   {func(r *rig) { expect.OK(r.t, os.Remove(r.notes.Registry)) }, refusal.HarnessChanged},
		"program changed": {changesToTheHarness["its code"], refusal.HarnessChanged},
		"store loosened":  {func(r *rig) { expect.OK(r.t, os.Chmod(r.core.Stores.Authority.Path(), 0o755)) }, refusal.Storage},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.allowAlways("family", "add")
			release := r.holdEveryTurn()
			d := r.queue(call("a", "add", "x"))
			test.change(r)
			release()
			d.ends(test.want)
			if events := r.events("a"); len(events) != 1 || events[0].Effect {
				t.Errorf("logged %+v", events)
			}
		})
	}
}

// The id is claimed by then, so a repeat gets the same refusal and is not uncertain.
func TestRecheckedAfterTheDisk(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		change func(*rig)
		want   refusal.Code
	}{
		"entry":    {changesToTheHarness["its network"], refusal.HarnessChanged},
		"program":  {changesToTheHarness["its code"], refusal.HarnessChanged},
		"shutdown": {func(r *rig) { r.stop() }, refusal.Busy},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			d, question := r.ask(call("a", "add", "x"))
			r.holdingTheDatabase(func() {
				r.answer(question, approval.Once)
				r.awaitEvents("a", 3)
				test.change(r)
			})
			d.ends(test.want)
			r.send(call("a", "add", "x")).ends(test.want)
			r.wantBook("")
		})
	}
}

func TestPendingQuestionsAreBoundedPerGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	coretest.AddGroup(t, r.core, "main", group.Main)
	r.allowAlways("family", "echo")
	for i := range approval.MaxPending {
		r.ask(call(fmt.Sprint("a", i), "add"))
	}
	r.send(call("one-more", "add")).ends(refusal.Busy)
	r.send(call("under-a-rule", "echo")).ends("")
	fromMain := call("a", "add")
	fromMain.Folder = "main"
	if r.ask(fromMain); len(r.core.Desk.Pending()) != approval.MaxPending+1 {
		t.Errorf("%d are pending", len(r.core.Desk.Pending()))
	}
}

func TestCallerThatLeavesWithdrawsItsQuestion(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	d, question := r.ask(call("a", "add", "x"))
	d.leave()
	if d.ends(refusal.Internal); !errors.Is(d.err, context.Canceled) {
		t.Errorf("ended with %v", d.err)
	}
	if _, err := r.core.Desk.Answer(question.ID, approval.Once, "test"); err == nil {
		t.Error("the question could still be answered")
	}
	r.approved(call("a", "add", "x"), approval.Once).ends("")
	r.wantBook("x\n")
}

func TestSandboxThatCannotStartIsFoundBeforeAnyoneIsAsked(t *testing.T) {
	r := newRig(t)
	if health := r.Probe(t.Context()); len(health) != 3 || health[0].Result != gate.OK || health[2].Result != gate.OK {
		t.Errorf("a sound host: %+v", health)
	}
	t.Setenv("PATH", t.TempDir())
	r.send(call("a", "add")).ends(refusal.SandboxUnavailable)
	if events := r.events("a"); len(events) != 1 {
		t.Errorf("logged %+v", events)
	}
	if health := r.Probe(t.Context()); health[0].Check != "sandbox" || health[0].Result != gate.Fail {
		t.Errorf("without bubblewrap: %+v", health)
	}
}

func TestGroupProbesOneSandboxAtATime(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	expect.OK(r.t, os.WriteFile(dir+"/bwrap", fmt.Appendf(nil, "#!/bin/sh\n[ $1 = --help ] && exit\ncd %s; echo in >>trace; sleep 0.03; echo out >>trace", dir), 0o700))
	t.Setenv("PATH", dir)
	for _, d := range []*delivery{r.send(call("a", "add")), r.send(call("b", "add")), r.send(call("c", "add"))} {
		d.ends(refusal.SandboxUnavailable)
	}
	expect.Equal(t, string(expect.Must(os.ReadFile(dir+"/trace"))), strings.Repeat("in\nout\n", 3))
}

func TestTextShowsEachArgumentWholeAndEscaped(t *testing.T) {
	detail := Question{
		Entry: &registry.Entry{Name: "drawio", Package: "cli-anything-drawio", Version: "1.0", Network: true},
		Request: &Request{
			Subcommand: "shape add", GlobalFlags: []string{"--project=a\nNetwork     closed"},
			Args: []string{"a\rb", "\x1b[2J", "\u202Etxt.exe", "a\u200Bb", `a\u200bb`, "", "é "},
		},
	}
	q := approval.Question{Group: &group.Group{Folder: "family", JID: "tg:1", Tier: group.Trusted}, Lines: detail.lines()}
	const want = `Group       family (tg:1, trusted)
Harness     drawio (cli-anything-drawio 1.0)
Pin         matches the wheel
Network     OPEN
Flag 1      "--project=a\nNetwork     closed"
Subcommand  shape add
Argument 1  "a\rb"
Argument 2  "\x1b[2J"
Argument 3  "\u202etxt.exe"
Argument 4  "a\u200bb"
Argument 5  "a\\u200bb"
Argument 6  ""
Argument 7  "é "
`
	if diff := cmp.Diff(want, q.Text()); diff != "" {
		t.Error(diff)
	}
}
