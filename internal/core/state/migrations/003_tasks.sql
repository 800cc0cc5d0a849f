-- Times are Unix milliseconds, except written_at and horizon, which are nanoseconds.

CREATE TABLE tasks (
    seq            INTEGER PRIMARY KEY,
    id             TEXT NOT NULL UNIQUE,
    group_id       INTEGER NOT NULL REFERENCES groups (id) ON DELETE CASCADE,
    schedule_type  TEXT NOT NULL,
    schedule_value TEXT NOT NULL,
    timezone       TEXT NOT NULL,
    context_mode   TEXT NOT NULL CHECK (context_mode IN ('group', 'isolated')),
    status         TEXT NOT NULL CHECK (status IN ('active', 'paused', 'completed', 'cancelled')),
    next_run       TEXT NOT NULL,    -- as the snapshots show it
    due_at         INTEGER,          -- next_run, while the task is active
    expires_at     INTEGER,          -- when a finished task is removed
    spent_until    INTEGER NOT NULL, -- the latest due time that was handed out
    author_tier    TEXT NOT NULL,
    authors        TEXT NOT NULL,    -- each one's folder#id, with spaces between
    continuation   TEXT NOT NULL,
    run_id         TEXT,             -- the last dispatch
    run_outcome    TEXT NOT NULL,    -- uncertain until it is reported
    run_detail     TEXT NOT NULL,
    prompt         TEXT NOT NULL,
    script         TEXT NOT NULL
) STRICT;

-- Each index is a page more in a commit, so rare searches have none.
CREATE INDEX tasks_by_due_at ON tasks (group_id, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX tasks_by_expiry ON tasks (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX tasks_by_run ON tasks (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX tasks_unreported ON tasks (run_id) WHERE run_outcome = 'uncertain';

-- What each operation was answered, so that a repeat gets the same.
CREATE TABLE task_answers (
    group_id    INTEGER NOT NULL REFERENCES groups (id) ON DELETE CASCADE,
    request_id  TEXT NOT NULL,
    written_at  INTEGER NOT NULL,
    binding     BLOB NOT NULL,
    code        TEXT NOT NULL,
    task_id     TEXT NOT NULL,
    next_run    TEXT NOT NULL,
    outcome     TEXT NOT NULL,
    observed_at INTEGER NOT NULL,
    PRIMARY KEY (group_id, request_id)
) STRICT, WITHOUT ROWID;

-- The answers to a group's requests written up to its horizon are forgotten.
CREATE TABLE task_horizons (
    group_id INTEGER PRIMARY KEY REFERENCES groups (id) ON DELETE CASCADE,
    horizon  INTEGER NOT NULL
) STRICT;

CREATE TABLE imported_tasks (id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
