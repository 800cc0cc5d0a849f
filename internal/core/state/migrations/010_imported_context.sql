-- An imported task may have no context mode, and is then held. SQLite can drop a
-- CHECK only by editing the table's definition, which changes no stored row.
PRAGMA writable_schema = ON;
UPDATE sqlite_schema SET sql = replace(sql, ' CHECK (context_mode IN (''group'', ''isolated''))', '')
WHERE name = 'tasks';
PRAGMA writable_schema = RESET;
