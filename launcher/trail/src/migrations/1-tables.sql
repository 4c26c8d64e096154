-- Times are milliseconds since 1970. `scope`, `holds`, `hosts` and `detail` are JSON.
CREATE TABLE sessions (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    agent TEXT NOT NULL,
    user TEXT NOT NULL,
    pid INTEGER NOT NULL,
    worktree TEXT NOT NULL,
    task TEXT,
    scope TEXT,
    run TEXT NOT NULL,
    holds TEXT NOT NULL,
    started INTEGER NOT NULL,
    -- A lost session gets a verdict from a later launch, and never an end.
    ended INTEGER,
    exit INTEGER,
    verdict TEXT,
    violations INTEGER NOT NULL DEFAULT 0,
    hosts TEXT NOT NULL DEFAULT '[]'
);
-- Holds all that a search or the chart reads, so that neither touches the far wider rows.
CREATE INDEX sessions_by_start ON sessions (started, id, violations, verdict, agent, worktree, task, scope);

-- Sessions whose watcher has work left, or died with work left.
CREATE TABLE unfinished (
    session TEXT PRIMARY KEY,
    folder BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    time INTEGER NOT NULL,
    session TEXT,
    event TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX events_by_session ON events (session);

-- Changed governing files, which stop launches until they are put back or acknowledged.
CREATE TABLE blocks (
    path BLOB PRIMARY KEY,
    worktree BLOB NOT NULL,
    session TEXT NOT NULL,
    rule TEXT NOT NULL,
    was TEXT NOT NULL
) WITHOUT ROWID;

-- The `unshimmed-agent` events that nobody has acknowledged.
CREATE TABLE open_alerts (event INTEGER PRIMARY KEY);

-- How far each export has got in `events`, and how far the probe's alerts have been copied.
CREATE TABLE cursors (
    name TEXT PRIMARY KEY,
    position INTEGER NOT NULL
) WITHOUT ROWID;
