-- Format 2: unsure authors, modes, and what each undo and commit took.

-- For an unsure change, the agents that may have made it, as JSON.
ALTER TABLE changes ADD COLUMN candidates TEXT;
-- For a restore, whose work it brings back.
ALTER TABLE changes ADD COLUMN owner TEXT;
ALTER TABLE changes ADD COLUMN mode_before INTEGER;
-- The commit that was checked out.
ALTER TABLE changes ADD COLUMN head TEXT;
-- The changes that it undoes and redoes, as JSON.
ALTER TABLE changes ADD COLUMN reversal TEXT;

CREATE INDEX changes_deleting ON changes (before) WHERE after IS NULL;
CREATE INDEX changes_creating ON changes (after) WHERE before IS NULL;
CREATE INDEX open_losses ON changes (tree, path) WHERE kind = 'buried' AND settled_by IS NULL;

-- Finds the changes that have an agent as a candidate or owner.
CREATE TABLE concerns (
    agent  TEXT NOT NULL,
    change INTEGER NOT NULL,
    PRIMARY KEY (agent, change)
) WITHOUT ROWID;

-- Which changes each blob that `mflow commit` made holds, as JSON.
CREATE TABLE receipts (
    id      INTEGER PRIMARY KEY,
    tree    INTEGER NOT NULL,
    path    TEXT NOT NULL,
    receipt TEXT NOT NULL
);
CREATE INDEX receipts_by_file ON receipts (tree, path);

-- Format 1 put down to an agent whatever changed while its command ran. That makes it a candidate.
INSERT INTO concerns SELECT agent, id FROM changes WHERE kind = 'shell' AND agent IS NOT NULL;
UPDATE changes SET kind = 'external', candidates = json_array(agent), agent = NULL
WHERE kind = 'shell' AND agent IS NOT NULL;

UPDATE changes SET owner = agent WHERE kind = 'restore';
UPDATE changes SET mode_before = mode WHERE mode & 64 OR after IS NULL;
UPDATE changes AS undo SET reversal = (
    SELECT json_object('undoes', json_group_array(id), 'redoes', json_array()) FROM changes
    WHERE tree = undo.tree AND path = undo.path AND settled_by = undo.call
) WHERE kind = 'undo';

-- Like `state`, for its large values. SQLite reads such a row of `state` whole each time that it passes it.
CREATE TABLE large_state (
    kind  TEXT NOT NULL,
    key   TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, key)
);
