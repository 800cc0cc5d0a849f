-- Times are Unix nanoseconds.

-- A standing rule: one group may run one subcommand without being asked, for
-- as long as the registry entry and the installed program have these digests.
CREATE TABLE harness_rules (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    group_id       INTEGER NOT NULL REFERENCES groups (id) ON DELETE CASCADE,
    harness        TEXT NOT NULL,
    subcommand     TEXT NOT NULL,
    entry_digest   BLOB NOT NULL,
    program_digest BLOB NOT NULL,
    granted_at     INTEGER NOT NULL,
    UNIQUE (group_id, harness, subcommand)
) STRICT;

-- Every request id that was run or answered by the owner, for as long as its
-- group is registered. A row with neither rc nor refusal is under way, or uncertain.
CREATE TABLE harness_requests (
    group_id   INTEGER NOT NULL REFERENCES groups (id) ON DELETE CASCADE,
    request_id TEXT NOT NULL,
    binding    BLOB NOT NULL,
    number     INTEGER NOT NULL,
    refusal    TEXT,
    rc         INTEGER,
    timed_out  INTEGER NOT NULL DEFAULT 0,
    truncated  INTEGER NOT NULL DEFAULT 0,
    has_output INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (group_id, request_id)
) STRICT, WITHOUT ROWID;

-- How many requests each group has in the table above.
CREATE TABLE harness_tallies (
    group_id INTEGER PRIMARY KEY REFERENCES groups (id) ON DELETE CASCADE,
    requests INTEGER NOT NULL
) STRICT;

-- The output of each group's latest requests, by their number.
CREATE TABLE harness_outputs (
    group_id INTEGER NOT NULL REFERENCES groups (id) ON DELETE CASCADE,
    number   INTEGER NOT NULL,
    stdout   BLOB NOT NULL,
    stderr   BLOB NOT NULL,
    PRIMARY KEY (group_id, number)
) STRICT;
