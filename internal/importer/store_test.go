package importer_test

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/importer"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// earlySchema has what the import reads of the first schema, in another column order.
const earlySchema = `
CREATE TABLE registered_groups (folder TEXT, jid TEXT, name TEXT, is_main INTEGER DEFAULT 0, container_config TEXT, requires_trigger INTEGER);
CREATE TABLE chats (jid TEXT, name TEXT, is_group INTEGER, last_message_time TEXT DEFAULT '2026-03-01T10:00:00.000Z');
CREATE TABLE scheduled_tasks (id TEXT, group_folder TEXT, chat_jid TEXT, status TEXT, prompt TEXT DEFAULT 'Say hello.', script TEXT,
	schedule_type TEXT DEFAULT 'cron', schedule_value TEXT DEFAULT '0 7 * * *', next_run TEXT DEFAULT '2090-01-01T07:00:00.000Z',
	context_mode TEXT DEFAULT 'isolated', continuation_cycle_id TEXT);
INSERT INTO registered_groups VALUES
	('home', 'tg:1', 'Home', 1, NULL, 0), ('choir', 'tg:2', 'Choir', 0, '{"trusted":true}', 1), ('lobby', 'tg:3', 'Lobby', 0, NULL, NULL);
INSERT INTO chats (jid, name, is_group) VALUES ('tg:1', 'Home', 0), ('tg:2', 'Choir', 1), ('tg:8', NULL, 1), ('tg:9', 'A private chat', 0);
INSERT INTO scheduled_tasks (id, group_folder, chat_jid, status) VALUES
	('wake', 'home', 'tg:1', 'active'), ('rest', 'home', 'tg:1', 'paused'), ('sing', 'choir', 'tg:2', 'active'),
	('greet', 'lobby', 'tg:3', 'active'), ('done', 'lobby', 'tg:3', 'completed');`

// laterSchema turns the first schema into the second.
const laterSchema = `
PRAGMA journal_mode = WAL;
ALTER TABLE scheduled_tasks ADD schedule_timezone TEXT;
ALTER TABLE scheduled_tasks ADD created_by_role TEXT DEFAULT 'owner';
CREATE TABLE tz_state (id INTEGER, current_tz TEXT, home_tz TEXT, schema_version INTEGER);
INSERT INTO tz_state VALUES (1, 'Asia/Tokyo', 'America/Chicago', 4);`

// store is a host's database, which stays open as the host keeps it.
type store struct {
	t    testing.TB
	db   *sql.DB
	path string
}

func newStore(t testing.TB, statements ...string) *store {
	t.Helper()
	s := &store{t: t, path: filepath.Join(t.TempDir(), "messages.db")}
	var err error
	s.db, err = sql.Open("sqlite", s.path)
	expect.OK(t, err)
	s.db.SetMaxOpenConns(1)
	t.Cleanup(func() { _ = s.db.Close() })
	s.exec("PRAGMA synchronous = OFF", earlySchema)
	s.exec(statements...)
	return s
}

func (s *store) exec(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		_, err := s.db.Exec(statement)
		expect.OK(s.t, err)
	}
}

func (s *store) read() *importer.Source {
	s.t.Helper()
	source, err := importer.Read(s.t.Context(), s.path, true)
	expect.OK(s.t, err)
	return source
}

func (s *store) fault() error {
	_, err := importer.Read(s.t.Context(), s.path, true)
	return err
}

// contents is the directory's time, and each file in it with its time and bytes.
func (s *store) contents() map[string]string {
	dir := filepath.Dir(s.path)
	info, err := os.Stat(dir)
	expect.OK(s.t, err)
	files := map[string]string{".": info.ModTime().String()}
	entries, err := os.ReadDir(dir)
	expect.OK(s.t, err)
	for _, entry := range entries {
		info, statErr := entry.Info()
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		expect.OK(s.t, statErr, err)
		files[entry.Name()] = info.ModTime().String() + string(data)
	}
	return files
}
