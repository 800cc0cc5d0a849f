-- Who asked for each control in the command journal, whose own format has no
-- room for that, and how it ended. A journal file that has no row here gets one
-- from the event log when the journal is first read. Times are Unix nanoseconds.
CREATE TABLE controls (
    id         TEXT PRIMARY KEY,
    asked_at   INTEGER NOT NULL,
    folder     TEXT NOT NULL,
    jid        TEXT NOT NULL,
    request_id TEXT NOT NULL,
    vin        TEXT NOT NULL,
    action     TEXT NOT NULL,
    state      TEXT NOT NULL CHECK (state IN ('uncertain', 'not_sent', 'complete', 'resolved')),
    note       TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX controls_by_time ON controls (asked_at);
CREATE INDEX controls_uncertain ON controls (asked_at) WHERE state = 'uncertain';
