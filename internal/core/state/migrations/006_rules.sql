-- Times are Unix nanoseconds.

-- A rule says allow, ask or deny for one control, or allows one subcommand of a
-- harness for as long as its entry and its program have these digests.
CREATE TABLE rules (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    verdict        TEXT NOT NULL CHECK (verdict IN ('allow', 'ask', 'deny')),
    group_id       INTEGER REFERENCES groups (id) ON DELETE CASCADE, -- null for every group
    control        TEXT NOT NULL,
    vin            TEXT NOT NULL, -- empty for every vehicle
    alias          TEXT NOT NULL, -- only to show
    harness        TEXT NOT NULL,
    subcommand     TEXT NOT NULL,
    entry_digest   BLOB NOT NULL,
    program_digest BLOB NOT NULL,
    granted_at     INTEGER NOT NULL,
    expires_at     INTEGER,
    per_hour       INTEGER NOT NULL, -- 0 for no limit
    CHECK (verdict != 'allow' OR group_id IS NOT NULL)
) STRICT;

CREATE UNIQUE INDEX rules_by_subcommand ON rules (group_id, harness, subcommand) WHERE harness != '';
CREATE INDEX rules_by_control ON rules (control);

-- The ids go on from where they were, so a revoked rule's never names another.
INSERT INTO sqlite_sequence SELECT 'rules', seq FROM sqlite_sequence WHERE name = 'harness_rules';
INSERT INTO rules
SELECT id, 'allow', group_id, '', '', '', harness, subcommand, entry_digest, program_digest, granted_at, NULL, 0
FROM harness_rules;
DROP TABLE harness_rules;

-- When each rule that has a limit was used, in the last hour.
CREATE TABLE rule_uses (
    rule_id INTEGER NOT NULL REFERENCES rules (id) ON DELETE CASCADE,
    used_at INTEGER NOT NULL
) STRICT;

CREATE INDEX rule_uses_by_rule ON rule_uses (rule_id, used_at);
