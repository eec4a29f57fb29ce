-- Format 1. Times are milliseconds since the Unix epoch; a version is a BLAKE3 hash, or NULL for
-- "no such file"; paths and names are text, with bytes that aren't UTF-8 escaped.

-- What is live now (leases, agents, open calls), as JSON. One table, so one page changes.
CREATE TABLE state (
    kind  TEXT NOT NULL,
    key   TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;

CREATE TABLE events (
    id   INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    kind TEXT NOT NULL,
    data TEXT NOT NULL
);

-- File content, compressed with zstd.
CREATE TABLE blobs (
    id   INTEGER PRIMARY KEY,
    data BLOB NOT NULL
);

-- Apart from the blobs, so that marking one as used doesn't rewrite it.
CREATE TABLE versions (
    hash BLOB PRIMARY KEY,
    blob INTEGER NOT NULL,
    used INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE changes (
    id         INTEGER PRIMARY KEY,
    time       INTEGER NOT NULL,
    tree       INTEGER NOT NULL,
    path       TEXT NOT NULL,
    kind       TEXT NOT NULL,
    agent      TEXT,
    call       TEXT,
    tool       TEXT,
    -- The journal's position when the author's turn began.
    turn       INTEGER NOT NULL,
    before     BLOB,
    after      BLOB,
    mode       INTEGER,
    -- The call that undid or restored it.
    settled_by TEXT
);
CREATE INDEX changes_by_file ON changes (tree, path);
CREATE INDEX changes_by_agent ON changes (agent);
CREATE INDEX changes_kept ON changes (kind) WHERE kind IN ('refused', 'buried');

CREATE TABLE authors (
    id    TEXT PRIMARY KEY,
    short TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX authors_by_short ON authors (short);

-- The last version seen of each file.
CREATE TABLE heads (
    tree       INTEGER NOT NULL,
    path       TEXT NOT NULL,
    version    BLOB,
    mode       INTEGER,
    seen       INTEGER NOT NULL,
    PRIMARY KEY (tree, path)
) WITHOUT ROWID;

-- What each agent knows of each file, as JSON; `base` repeats the version that pruning must keep.
CREATE TABLE views (
    agent TEXT NOT NULL,
    tree  INTEGER NOT NULL,
    path  TEXT NOT NULL,
    base  BLOB,
    time  INTEGER NOT NULL,
    view  TEXT NOT NULL,
    PRIMARY KEY (agent, tree, path)
) WITHOUT ROWID;
