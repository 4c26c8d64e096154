-- JSON: the columns of its session's row that the event settled.
ALTER TABLE events ADD COLUMN facts TEXT;
-- Covers the other columns and the hash before it. Only a process of format 1 leaves it NULL.
ALTER TABLE events ADD COLUMN hash TEXT;

-- One row: the end of the chain. `upgraded` says that the trail began in format 1.
CREATE TABLE head (seq INTEGER NOT NULL, hash TEXT NOT NULL, upgraded INTEGER NOT NULL);

-- The last event of each stretch that was pruned, where the chain goes on.
CREATE TABLE pruned (seq INTEGER PRIMARY KEY, time INTEGER NOT NULL, hash TEXT NOT NULL);
