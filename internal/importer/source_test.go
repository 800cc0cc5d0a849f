package importer_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/importer"
)

func TestReadsGroupsAndTheChatsThatMainMaySee(t *testing.T) {
	t.Parallel()
	source, err := importer.Read(t.Context(), newStore(t, laterSchema).path, false)
	expect.OK(t, err)
	var got []string
	for _, g := range source.Groups {
		got = append(got, fmt.Sprint(g.Folder, " ", g.Jid, " ", g.Tier, " ", g.GetRequiresTrigger(), g.ContainerConfigJson))
	}
	for _, chat := range source.Chats {
		got = append(got, chat.Jid+" "+chat.Name)
	}
	expect.Equal(t, got, []string{
		"home tg:1 main false", `choir tg:2 trusted true{"trusted":true}`, "lobby tg:3 untrusted false", "tg:1 Home", "tg:2 Choir", "tg:8 tg:8",
	})
	expect.Equal(t, fmt.Sprint(source.Tasks, source.Skipped, source.Zone), "[] []")
}

func TestTrustIsReadAsNanoClawReadsIt(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	deep := `{"trusted":true,"a":` + strings.Repeat("[", 9998) + strings.Repeat("]", 9998) + "}"
	for want, configs := range map[group.Tier][]string{
		group.Trusted: {`{"trusted":1}`, `{"trusted":"false"}`, `{"trusted":[]}`, ` {"trusted":{}}`},
		group.Untrusted: {
			`{"trusted":0}`, `{"trusted":-0.0}`, `{"trusted":""}`, `{"trusted":null}`, `{"trusted":false}`, `{"Trusted":true}`,
			`{"trusted":true`, `{"trusted":true,"trusted":false}`, `true`, `null`, `[]`, deep,
		},
	} {
		for _, config := range configs {
			s.exec("UPDATE registered_groups SET is_main = 2, container_config = '" + config + "' WHERE folder = 'home'")
			if g := s.read().Groups[0]; g.Folder != "home" || g.Tier != want.String() {
				t.Errorf("%.40s makes %s %s, want home %s", config, g.Folder, g.Tier, want)
			}
		}
	}
}

func TestTheDatabaseAndItsDirectoryAreLeftAlone(t *testing.T) {
	t.Parallel()
	const change = "UPDATE registered_groups SET name = 'Committed'"
	for name, prepare := range map[string]func(*store){
		"rollback journal":   func(s *store) { s.exec(change) },
		"rows in a live log": func(s *store) { s.exec(laterSchema, change) },
		"a closed log":       func(s *store) { s.exec(laterSchema, change); expect.OK(s.t, s.db.Close()) },
		"an open transaction": func(s *store) {
			s.exec(laterSchema, change, "PRAGMA cache_size = 1; BEGIN; UPDATE registered_groups SET name = hex(zeroblob(100000))")
		},
		"a log left by a crash": func(s *store) {
			s.exec(laterSchema, change)
			left := s.t.TempDir()
			expect.OK(s.t, os.CopyFS(left, os.DirFS(filepath.Dir(s.path))), os.Remove(filepath.Join(left, "messages.db-shm")))
			s.path = filepath.Join(left, "messages.db")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStore(t)
			prepare(s)
			before := s.contents()
			expect.Equal(t, s.read().Groups[0].Name, "Committed")
			expect.Equal(t, s.contents(), before)
		})
	}
}

func TestHalfATransactionIsNeverRead(t *testing.T) {
	t.Parallel()
	s := newStore(t, "PRAGMA cache_size = 1; BEGIN; UPDATE scheduled_tasks SET prompt = hex(zeroblob(30000))")
	expect.Says(t, s.fault(), "a write to it is unfinished")
	s.exec("ROLLBACK")
	expect.Equal(t, s.read().Tasks[0].Prompt, "Say hello.")
}

func TestABusyDatabaseIsReadAtOneInstantOrNotAtAll(t *testing.T) {
	t.Parallel()
	s := newStore(t, "CREATE TABLE messages (content); INSERT INTO messages VALUES (zeroblob(4000000)); ALTER TABLE chats RENAME TO old",
		"CREATE TABLE chats AS SELECT * FROM old")
	rename := func(n int) error {
		_, err := s.db.Exec("BEGIN; UPDATE registered_groups SET name = ?1; UPDATE chats SET name = ?1; COMMIT", fmt.Sprint(n))
		return err
	}
	expect.OK(t, rename(0))
	stop, stopped := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for n := 1; ; n++ {
			select {
			case <-stop:
				stopped <- err
				return
			default:
				err = errors.Join(err, rename(n))
			}
		}
	}()
	source, err := importer.Read(t.Context(), s.path, false)
	close(stop)
	expect.OK(t, <-stopped)
	if err != nil {
		expect.Says(t, err, "stop NanoClaw")
	} else {
		expect.Equal(t, source.Groups[0].Name, source.Chats[0].Name)
	}
}

func TestWhatNanoClawDidNotMakeIsRefused(t *testing.T) {
	t.Parallel()
	const endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
	for _, c := range []struct{ name, statement, want string }{
		{"view", "DROP TABLE chats; CREATE VIEW CHATS AS " + endless + "SELECT max(i) jid, 1 name, 1 last_message_time FROM n", "table chats: is not a plain table"},
		{"view for the zone", "CREATE VIEW tz_state AS SELECT 1 id", "table tz_state: is not a plain table"},
		{"virtual table", "DROP TABLE chats; CREATE VIRTUAL TABLE chats USING fts5(jid, name, last_message_time)", "not a plain table"},
		{"trigger", "DROP TABLE chats; CREATE TRIGGER chats AFTER INSERT ON scheduled_tasks BEGIN SELECT 1; END", "not a plain table"},
		{"computed column", "ALTER TABLE scheduled_tasks ADD created_by_role AS ('owner')", `computes its column "created_by_role"`},
		{"no table", "DROP TABLE registered_groups", "table registered_groups: is missing"},
		{"no column", "ALTER TABLE scheduled_tasks DROP prompt", "has no column prompt"},
		{"too many rows", endless + "INSERT INTO registered_groups (folder, jid) SELECT i, i FROM n LIMIT 1998", "more than 2000 rows"},
		{"too many chats", endless + "INSERT INTO chats (jid, is_group) SELECT i, 1 FROM n LIMIT 9998", "10001 group chats"},
		{"huge schema", "CREATE TABLE wide (a DEFAULT '" + strings.Repeat("x", 2<<20) + "')", "too big"},
		{"broken schema", "PRAGMA writable_schema = ON; INSERT INTO sqlite_schema VALUES ('table', 'a\n\x1b[2J', 'a', 0, 'CREATE nonsense')", `a\n\x1b[2J`},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			expect.Says(t, newStore(t, c.statement).fault(), c.want)
		})
	}
}

func TestOnlyPlainFilesAreRead(t *testing.T) {
	t.Parallel()
	other := newStore(t).path
	for _, suffix := range []string{"", "-wal", "-journal"} {
		for want, plant := range map[string]func(string) error{
			"symbolic link":      func(path string) error { return os.Symlink(other, path) },
			"not a regular file": func(path string) error { return syscall.Mkfifo(path, 0o600) },
		} {
			s := newStore(t)
			expect.OK(t, os.RemoveAll(s.path+suffix), plant(s.path+suffix))
			expect.Says(t, s.fault(), "messages.db"+suffix, want)
		}
	}
	s := newStore(t)
	expect.OK(t, os.Truncate(s.path, 2<<30+1))
	expect.Says(t, s.fault(), "2147483649 bytes")
	expect.OK(t, os.WriteFile(s.path, []byte(earlySchema), 0o600))
	expect.Says(t, s.fault(), "not a database")
	expect.OK(t, os.Remove(s.path))
	expect.Says(t, s.fault(), "no such file")
}

func TestABadRowCostsThatRowAlone(t *testing.T) {
	t.Parallel()
	source := newStore(t, laterSchema, `
		INSERT INTO registered_groups (folder, jid, name, is_main) VALUES
			('../up', 'tg:10', 'x', 0), ('HOME', 'tg:11', 'x', 1), ('twin', 'tg:1', 'x', 1), ('blob', x'00', 'x', 0),
			('word', 'tg:12', 'x', 'yes'), ('bytes', 'tg:13', CAST(x'ff' AS TEXT), 0), ('nul', 'tg:1' || char(0) || '4', 'x', 0);
		INSERT INTO chats VALUES ('tg:20', 'x', 1, 'yesterday');
		UPDATE scheduled_tasks SET id = hex(zeroblob(2000000)) WHERE id = 'wake';
		UPDATE scheduled_tasks SET prompt = hex(zeroblob(32768)) WHERE id = 'rest';
		UPDATE tz_state SET schema_version = 3`).read()
	want := []string{
		`group "../up": folder`, `group "HOME": an earlier row`, `group "twin": an earlier row`, `group "blob": jid is not UTF-8 text`,
		`group "word": is_main is not an integer`, `group "bytes": name is not UTF-8 text`, `group "nul": a JID is`, `chat "tg:20": last activity`,
		`task "": id is not UTF-8 text of at most 65536 bytes`, `zone "Asia/Tokyo": tz_state is version 3`,
	}
	expect.Equal(t, []int{len(source.Skipped), len(source.Groups), len(source.Chats), len(source.Tasks)}, []int{len(want), 3, 3, 4})
	for i, line := range source.Skipped {
		expect.Says(t, line, want[i])
	}
	expect.Equal(t, source.Zone, "")
}

func FuzzRead(f *testing.F) {
	seed, err := os.ReadFile(newStore(f, strings.Replace(laterSchema, "WAL", "DELETE", 1), "PRAGMA page_size = 512; VACUUM").path)
	expect.OK(f, err)
	f.Add(seed)
	f.Add(seed[:len(seed)/2])
	f.Fuzz(func(t *testing.T, data []byte) {
		path := filepath.Join(t.TempDir(), "messages.db")
		expect.OK(t, os.WriteFile(path, data, 0o600))
		source, err := importer.ReadCopy(t.Context(), path, true)
		if err != nil {
			return
		}
		for i, change := range importer.ChangesFor(nil, source.Groups) {
			g := source.Groups[i]
			expect.OK(t, (&group.Group{Folder: g.Folder, JID: g.Jid, Name: g.Name, ContainerConfig: g.ContainerConfigJson}).Check())
			expect.Equal(t, printable.Line(change.String()), change.String())
		}
	})
}
