package bench

import (
	"bufio"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// past is how much a host has stored. Its journal and log end a day ago.
type past struct{ groups, tasks, controls int }

// readsPerControl is how many routine records lie between two controls in the log.
const readsPerControl = 8

func controlID(number int) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, number))) }

// writeControls replaces the log by one of a year of controls and reads, and
// gives each control its journal file but no row, as an earlier release did.
func (r *rig) writeControls(p past) {
	log := &pastLog{rig: r, dir: filepath.Join(r.DataDir, state.AuthorityDir)}
	old, err := filepath.Glob(filepath.Join(log.dir, "*.jsonl"))
	expect.OK(r.b, err)
	for _, path := range old {
		expect.OK(r.b, os.Remove(path))
	}
	random, folders := rand.New(rand.NewPCG(1, 2)), testbed.Folders(p.groups)
	const year = 365 * 24 * time.Hour
	for i := range p.controls {
		at := time.Now().Add(-24*time.Hour - year + year/time.Duration(p.controls)*time.Duration(i)).UTC()
		if i == p.controls/2 {
			at = at.Add(10 * year) // a clock that was wrong for a moment
		}
		folder := folders[random.IntN(len(folders))]
		event := audit.Event{
			Kind: audit.KindTessie, Action: "state", Verdict: audit.Allowed, Group: folder, JID: coretest.JID(folder),
			Request: controlID(-i)[:32], Subject: simulator.OwnedVIN, Status: 200,
		}
		for range readsPerControl {
			log.add(at, event)
		}
		event.Action, event.Effect, event.Ref, event.Status = "lock", true, controlID(i), 0
		log.add(at, event)
		event.Verdict, event.Status, event.Reason = audit.Done, 200, `result {"result":true}`
		log.add(at, event)
		entry := fmt.Appendf(nil, `{"schema_version":1,"binding":%q,"outcome":"complete","reply":{"schema_version":1,`+
			`"status":200,"data":{"result":true},"dispatched_at_epoch":%d}}`, controlID(-i), at.Unix())
		path := filepath.Join(r.DataDir, state.TessieDir, "command-"+event.Ref+".json")
		expect.OK(r.b, os.WriteFile(path, entry, 0o600))
	}
	log.closeFile()
}

// pastLog writes records of any time, which audit.Log cannot. It thins no file.
type pastLog struct {
	rig  *rig
	dir  string
	file *os.File
	out  *bufio.Writer
	size int64
	last audit.Record
}

func (l *pastLog) add(at time.Time, event audit.Event) {
	record := audit.Record{Seq: l.last.Seq + 1, Time: at, Event: event, Prev: l.last.Hash, PrevEffect: l.last.PrevEffect}
	if l.last.Effect {
		record.PrevEffect = l.last.Hash
	}
	body, err := json.Marshal(record)
	expect.OK(l.rig.b, err)
	if l.file == nil {
		path := filepath.Join(l.dir, fmt.Sprintf("events-%012d.jsonl", record.Seq))
		l.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
		expect.OK(l.rig.b, err)
		l.out, l.size = bufio.NewWriter(l.file), 0
	}
	body = body[:len(body)-len("}")]
	record.Hash = fmt.Sprintf("%x", sha256.Sum256(body))
	written, _ := fmt.Fprintf(l.out, "%s,\"hash\":%q}\n", body, record.Hash) // Flush reports a failure
	l.last, l.size = record, l.size+int64(written)
	if l.size >= audit.DefaultRetention.SegmentBytes {
		l.closeFile()
	}
}

func (l *pastLog) closeFile() {
	if l.file != nil {
		expect.OK(l.rig.b, l.out.Flush(), l.file.Close())
		l.file = nil
	}
}

func (r *rig) importGroups(folders []string) {
	request := &pb.ImportGroupsRequest{}
	for _, folder := range folders {
		request.Groups = append(request.Groups, &pb.Group{Folder: folder, Jid: coretest.JID(folder), Tier: "trusted"})
	}
	expect.Must(r.Admin.ImportGroups(r.b.Context(), request))
}

// importVariedTasks spreads tasks of many lengths, schedules and zones among the groups.
func (r *rig) importVariedTasks(p past) {
	random, folders := rand.New(rand.NewPCG(3, 4)), testbed.Folders(p.groups)
	zones := []string{"", "Europe/Berlin", "America/Chicago", "Asia/Tokyo"}
	request := &pb.ImportTasksRequest{}
	for i := range p.tasks {
		request.Tasks = append(request.Tasks, &pb.Task{
			Id: fmt.Sprint("task-", i), Group: folders[random.IntN(len(folders))],
			Prompt: strings.Repeat(brief, 1+random.IntN(4)), Timezone: zones[random.IntN(len(zones))],
			ScheduleType: "cron", ScheduleValue: fmt.Sprintf("%d %d * * *", random.IntN(60), random.IntN(24)),
			ContextMode: "isolated", Status: "active", NextRun: "2040-01-01T09:00:00.000Z", AuthorTier: "trusted",
		})
	}
	expect.Must(r.Admin.ImportTasks(r.b.Context(), request))
}

// storeMessages gives each group a rule and five notices, and adds an old
// message about running late for every ten controls.
func (r *rig) storeMessages(p past) {
	db, err := sql.Open("sqlite", filepath.Join(r.DataDir, state.AuthorityDir, state.DatabaseFile))
	expect.OK(r.b, err)
	const upTo = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?1) "
	weeksAgo := time.Now().AddDate(0, 0, -14).UnixNano()
	expect.Must(db.Exec(`INSERT INTO rules (verdict, group_id, control, vin, alias, harness, subcommand, entry_digest,
		program_digest, granted_at, per_hour) SELECT 'deny', id, 'unlock', '', '', '', '', x'', x'', ?, 0 FROM groups`,
		weeksAgo))
	expect.Must(db.Exec(upTo+`INSERT INTO notices (created_at, kind, folder, ref, text, approvable, state, channel, message_id)
		SELECT ?2, 'failed_task', folder, id || '-' || i, ?3, 0, 'submitted', 'telegram', i
		FROM groups, n WHERE folder != ?4`, 5, weeksAgo, brief, workflowtest.Main))
	expect.Must(db.Exec(upTo+`INSERT INTO late_messages (event_id, slot, recipient, sender, subject, body, delay_minutes,
		attempted_at, state, receipt, detail) SELECT i, 1, '', '', '', ?3, 10, ?2, 'sent', i, '' FROM n`,
		p.controls/10, weeksAgo, brief))
	expect.OK(r.b, db.Close())
}
