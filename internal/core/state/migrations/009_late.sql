-- Times are Unix nanoseconds.

-- A proposal asks the owner whether one mailbox may be told of lateness for one event.
CREATE TABLE late_proposals (
    id           TEXT PRIMARY KEY,
    group_id     INTEGER NOT NULL REFERENCES groups (id) ON DELETE CASCADE,
    event_id     TEXT NOT NULL,
    event_digest TEXT NOT NULL, -- of the event as it was, and of the template
    title        TEXT NOT NULL,
    topic        TEXT NOT NULL, -- what the email calls the event
    recipient    TEXT NOT NULL,
    sender       TEXT NOT NULL,
    starts_at    INTEGER NOT NULL,
    created_at   INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL,
    state        TEXT NOT NULL CHECK (state IN ('pending', 'approved', 'denied', 'cancelled', 'replaced', 'changed'))
) STRICT;

CREATE INDEX late_proposals_by_expiry ON late_proposals (expires_at);

-- A yes ends in the same commit as a demotion, so no promotion brings it back.
CREATE TRIGGER late_proposals_need_main AFTER UPDATE OF tier ON groups WHEN new.tier != 'main'
BEGIN
    UPDATE late_proposals SET state = 'cancelled' WHERE group_id = new.id AND state IN ('pending', 'approved');
END;

-- Each row uses one of an event's two slots, and is stored before its message is
-- sent. No row is ever deleted, not even with its group or its proposal.
CREATE TABLE late_messages (
    event_id      TEXT NOT NULL,
    slot          INTEGER NOT NULL CHECK (slot IN (1, 2)),
    recipient     TEXT NOT NULL CHECK (slot = 2 OR recipient = ''), -- empty for a notice to the owner
    sender        TEXT NOT NULL,
    subject       TEXT NOT NULL,
    body          TEXT NOT NULL,
    delay_minutes INTEGER NOT NULL,
    attempted_at  INTEGER NOT NULL,
    state         TEXT NOT NULL CHECK (state IN ('uncertain', 'sent', 'not_sent')),
    receipt       TEXT NOT NULL, -- the id that the channel or Gmail gave it
    detail        TEXT NOT NULL, -- why it is not known to be sent
    PRIMARY KEY (event_id, slot)
) STRICT;

CREATE INDEX late_messages_by_time ON late_messages (attempted_at);

-- Why nothing was sent.
CREATE TABLE late_holds (
    event_id TEXT NOT NULL, -- empty if the calendar could not be read
    reason   TEXT NOT NULL,
    held_at  INTEGER NOT NULL,
    PRIMARY KEY (event_id, reason)
) STRICT;
