-- A group's snapshot is read from its rows after each change to one of them.
CREATE INDEX tasks_by_group ON tasks (group_id);
