-- A notice is one message to the owner. Times are Unix nanoseconds.
CREATE TABLE notices (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    created_at INTEGER NOT NULL,
    kind       TEXT NOT NULL,
    folder     TEXT NOT NULL, -- empty if it is about no one group
    ref        TEXT NOT NULL, -- the question, control, dispatch or rule
    text       TEXT NOT NULL,
    approvable INTEGER NOT NULL, -- 1 for a question that text shows whole
    state      TEXT NOT NULL CHECK (state IN ('waiting', 'uncertain', 'submitted', 'not_sent')),
    channel    TEXT NOT NULL,
    message_id TEXT NOT NULL,
    detail     TEXT NOT NULL DEFAULT '', -- why it was not submitted
    ending     TEXT NOT NULL DEFAULT '', -- how its question ended
    edited     INTEGER NOT NULL DEFAULT 0 -- 1 once the channel's message shows the ending
) STRICT;

CREATE INDEX notices_by_source ON notices (folder, kind, id);
CREATE INDEX notices_by_ref ON notices (kind, ref);
CREATE INDEX notices_by_state ON notices (state, created_at);
CREATE INDEX notices_to_edit ON notices (channel) WHERE ending != '' AND edited = 0;
