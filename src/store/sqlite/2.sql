-- Processes that know only format 1 may be using the store, so this adds no column and changes no column's meaning.

-- The records that were enqueued or requeued. A record's age counts from `starts_at`, or else from `created_at`.
CREATE TABLE seawall_schedules (
    id        TEXT PRIMARY KEY NOT NULL,
    enqueued  INTEGER NOT NULL,
    starts_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TRIGGER seawall_schedules_removed AFTER DELETE ON seawall_letters BEGIN
    DELETE FROM seawall_schedules WHERE id = OLD.id;
END;

-- A redrive resets each of a record's three times once it has passed: `leased_until` to 1, which still says that a lease
-- ran out, and the others to 0. That moves the record from the first index into the next two, which so hold nothing that
-- is not due.
CREATE INDEX seawall_letters_timers ON seawall_letters
    (queue, (CASE WHEN leased_until > 1 THEN leased_until WHEN wait_until > 0 THEN wait_until ELSE backoff_until END))
    WHERE parked = 0 AND leased_until + wait_until + backoff_until > 1;
CREATE INDEX seawall_letters_sendable ON seawall_letters (queue, target, position)
    WHERE parked = 0 AND leased_until + wait_until <= 1;
CREATE INDEX seawall_letters_due ON seawall_letters (queue, target, position)
    WHERE parked = 0 AND leased_until + wait_until + backoff_until <= 1 AND may_have_run <= repeatable;
CREATE INDEX seawall_letters_needing_force ON seawall_letters (queue, leased_until)
    WHERE parked = 0 AND may_have_run = 1 AND repeatable = 0;

-- A record behind another with its ordering key is given a long back-off. That ends when the one before it leaves.
CREATE TRIGGER seawall_letters_removed_from_order AFTER DELETE ON seawall_letters
WHEN OLD.ordering_key IS NOT NULL AND OLD.parked = 0 BEGIN
    UPDATE seawall_letters SET backoff_until = 0 WHERE backoff_until <> 0 AND position = (
        SELECT position FROM seawall_letters INDEXED BY seawall_letters_order
        WHERE queue = OLD.queue AND ordering_key = OLD.ordering_key AND parked = 0 AND position > OLD.position
        ORDER BY position LIMIT 1);
END;
CREATE TRIGGER seawall_letters_parked_from_order AFTER UPDATE OF parked ON seawall_letters
WHEN OLD.ordering_key IS NOT NULL AND OLD.parked = 0 AND NEW.parked = 1 BEGIN
    UPDATE seawall_letters SET backoff_until = 0 WHERE backoff_until <> 0 AND position = (
        SELECT position FROM seawall_letters INDEXED BY seawall_letters_order
        WHERE queue = OLD.queue AND ordering_key = OLD.ordering_key AND parked = 0 AND position > OLD.position
        ORDER BY position LIMIT 1);
END;
