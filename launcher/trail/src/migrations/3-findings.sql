-- For `findings.rs`, which repeats these conditions. The events of a run in which nothing happens enter neither.
CREATE INDEX IF NOT EXISTS events_by_kind ON events (session, event)
    WHERE event NOT IN ('session-started', 'session-ended', 'step', 'host-reached');

CREATE INDEX IF NOT EXISTS events_by_subject
    ON events (iif(json_valid(detail), coalesce(detail ->> 'path', detail ->> 'command', detail ->> 'host'), NULL), session)
    WHERE event = 'violation' OR event GLOB '*-denied';
