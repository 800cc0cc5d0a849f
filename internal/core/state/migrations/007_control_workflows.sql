-- The workflow that sent a control for main, or empty if the group itself did.
ALTER TABLE controls ADD COLUMN workflow TEXT NOT NULL DEFAULT '';

CREATE INDEX controls_by_vehicle ON controls (vin, action, workflow, asked_at);
