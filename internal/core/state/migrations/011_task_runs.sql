-- Times are Unix milliseconds.

-- When the owner asked for a run outside the schedule, until it is dispatched.
-- due_at is then no later than this, whatever the task's status.
ALTER TABLE tasks ADD COLUMN requested_at INTEGER;

CREATE INDEX tasks_failed ON tasks (run_id) WHERE run_outcome = 'failed';

-- Each task's latest runs.
CREATE TABLE task_runs (
    seq           INTEGER PRIMARY KEY,
    task_seq      INTEGER NOT NULL REFERENCES tasks (seq) ON DELETE CASCADE,
    dispatch_id   TEXT NOT NULL,
    scheduled_for INTEGER NOT NULL,
    timezone      TEXT NOT NULL,    -- in force at the dispatch
    started_at    INTEGER,          -- null for a run from before this table
    ended_at      INTEGER,          -- when it was reported
    outcome       TEXT NOT NULL,    -- uncertain until it is reported
    detail        TEXT NOT NULL DEFAULT '',
    output        TEXT NOT NULL DEFAULT ''
) STRICT;

CREATE INDEX task_runs_by_task ON task_runs (task_seq);

INSERT INTO task_runs (task_seq, dispatch_id, scheduled_for, timezone, outcome, detail)
SELECT seq, run_id, spent_until, '', run_outcome, run_detail FROM tasks WHERE run_id IS NOT NULL;

-- The latest occurrences that each task's prechecks have claimed.
CREATE TABLE task_claims (
    seq        INTEGER PRIMARY KEY,
    task_seq   INTEGER NOT NULL REFERENCES tasks (seq) ON DELETE CASCADE,
    per_date   INTEGER NOT NULL,
    occurrence TEXT NOT NULL, -- a due time, or with per_date a date
    request_id TEXT NOT NULL,
    UNIQUE (task_seq, per_date, occurrence)
) STRICT;
