-- Processes that know only format 1 may be using the store, so this adds no column and changes no column's meaning.

-- The strongest lock that is needed below is taken first, since raising one later could deadlock with a writer.
LOCK TABLE seawall_letters;

-- The records that were enqueued or requeued. A record's age counts from `starts_at`, or else from `created_at`.
CREATE TABLE seawall_schedules (
    id        TEXT PRIMARY KEY REFERENCES seawall_letters (id) ON DELETE CASCADE,
    enqueued  BIGINT NOT NULL,
    starts_at BIGINT NOT NULL
);

-- Whoever may use the records may use the new table.
DO $$
DECLARE
    given record;
BEGIN
    FOR given IN
        SELECT acl.privilege_type, CASE WHEN acl.grantee = 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS role
        FROM pg_class, aclexplode(COALESCE(relacl, acldefault('r', relowner))) AS acl
        WHERE pg_class.oid = 'seawall_letters'::regclass
    LOOP
        EXECUTE format('GRANT %s ON seawall_schedules TO %s', given.privilege_type, given.role);
        IF given.privilege_type = 'SELECT' THEN
            EXECUTE format('GRANT SELECT ON seawall_compatible_migrations TO %s', given.role);
        END IF;
    END LOOP;
END
$$;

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
CREATE FUNCTION seawall_release_next_letter() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE seawall_letters SET backoff_until = 0 WHERE backoff_until <> 0 AND position = (
        SELECT position FROM seawall_letters
        WHERE queue = OLD.queue AND (ordering_key, position) > (OLD.ordering_key, OLD.position)
            AND ordering_key <= OLD.ordering_key AND parked = 0
        ORDER BY ordering_key, position LIMIT 1);
    RETURN NULL;
END
$$;
CREATE TRIGGER seawall_letters_removed_from_order AFTER DELETE ON seawall_letters FOR EACH ROW
    WHEN (OLD.ordering_key IS NOT NULL AND OLD.parked = 0) EXECUTE FUNCTION seawall_release_next_letter();
CREATE TRIGGER seawall_letters_parked_from_order AFTER UPDATE OF parked ON seawall_letters FOR EACH ROW
    WHEN (OLD.ordering_key IS NOT NULL AND OLD.parked = 0 AND NEW.parked = 1) EXECUTE FUNCTION seawall_release_next_letter();

-- A change of depth goes to any shard that no other transaction holds, so transactions of several records cannot
-- deadlock on the shards.
CREATE FUNCTION seawall_add_depth(name TEXT, more_unparked BIGINT, more_parked BIGINT) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE seawall_depths SET unparked = unparked + more_unparked, parked = parked + more_parked
    WHERE queue = name AND shard = (SELECT shard FROM seawall_depths WHERE queue = name LIMIT 1 FOR UPDATE SKIP LOCKED);
    IF NOT FOUND THEN
        INSERT INTO seawall_depths AS depth VALUES (name, pg_backend_pid(), more_unparked, more_parked)
        ON CONFLICT (queue, shard)
        DO UPDATE SET unparked = depth.unparked + more_unparked, parked = depth.parked + more_parked;
    END IF;
END
$$;
CREATE OR REPLACE FUNCTION seawall_count_letter() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM seawall_add_depth(NEW.queue, OLD.parked - NEW.parked, NEW.parked - OLD.parked);
    RETURN NULL;
END
$$;

-- Once for each statement, since a row that one transaction updates for each of a million records gets ever slower.
CREATE FUNCTION seawall_count_letters() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    sign BIGINT := CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END;
BEGIN
    PERFORM seawall_add_depth(queue, sign * SUM(1 - parked)::BIGINT, sign * SUM(parked)::BIGINT) FROM changed GROUP BY queue;
    RETURN NULL;
END
$$;
DROP TRIGGER seawall_letters_counted ON seawall_letters;
CREATE TRIGGER seawall_letters_added AFTER INSERT ON seawall_letters REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION seawall_count_letters();
CREATE TRIGGER seawall_letters_removed AFTER DELETE ON seawall_letters REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION seawall_count_letters();
