-- Times are Unix nanoseconds.

-- AUTOINCREMENT, so that a later registration never reuses an id.
-- Folders ignore case, as some file systems do.
CREATE TABLE groups (
    id               INTEGER PRIMARY KEY AUTOINCREMENT,
    folder           TEXT NOT NULL UNIQUE COLLATE NOCASE,
    jid              TEXT NOT NULL UNIQUE,
    tier             TEXT NOT NULL CHECK (tier IN ('main', 'trusted', 'untrusted')),
    name             TEXT NOT NULL,
    added_at         INTEGER NOT NULL,
    container_config TEXT NOT NULL,
    requires_trigger INTEGER
) STRICT;

-- When each folder last lost its registration.
CREATE TABLE vacated_folders (
    folder     TEXT PRIMARY KEY COLLATE NOCASE,
    vacated_at INTEGER NOT NULL
) STRICT;

CREATE TABLE chats (
    jid           TEXT PRIMARY KEY,
    name          TEXT NOT NULL,
    last_activity TEXT NOT NULL
) STRICT;

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;
