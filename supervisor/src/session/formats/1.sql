-- Format 1 of sessions.sqlite. `json` columns hold the types of the same name.

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    agent TEXT NOT NULL UNIQUE,
    is_top INTEGER NOT NULL,
    is_archived INTEGER NOT NULL,
    is_busy INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    json TEXT NOT NULL
);
CREATE INDEX sessions_by_time ON sessions (is_top, is_archived, updated);
CREATE INDEX busy_sessions ON sessions (updated) WHERE is_busy;

CREATE TABLE entries (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    time INTEGER NOT NULL,
    json TEXT NOT NULL
);
CREATE INDEX entries_by_session ON entries (session, position);

-- Its rowid is an entry's position.
CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'porter unicode61 remove_diacritics 2');
CREATE TRIGGER forget_words AFTER DELETE ON entries BEGIN
    DELETE FROM words WHERE rowid = old.position;
END;

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    json TEXT NOT NULL
);

-- One without a session is the project's.
CREATE TABLE grants (
    id TEXT PRIMARY KEY,
    session TEXT REFERENCES sessions ON DELETE CASCADE,
    action TEXT NOT NULL,
    time INTEGER NOT NULL
);
CREATE INDEX grants_by_action ON grants (action);

-- `wake`, `scheduled` and `session` repeat what a daemon looks for in `json`.
CREATE TABLE loops (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    wake INTEGER,
    scheduled INTEGER,
    session TEXT,
    json TEXT NOT NULL
);
CREATE INDEX loops_by_wake ON loops (wake);
CREATE INDEX loops_by_scheduling ON loops (scheduled);
CREATE INDEX loops_by_session ON loops (session) WHERE session IS NOT NULL;

-- Swarms and their tasks, worktrees, and the runs of loops.
CREATE TABLE documents (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (kind, key)
);
