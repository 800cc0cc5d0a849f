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
