-- Times are Unix milliseconds, and flags are 0 or 1.
CREATE TABLE seawall_letters (
    position      INTEGER PRIMARY KEY AUTOINCREMENT,
    id            TEXT NOT NULL UNIQUE,
    revision      INTEGER NOT NULL DEFAULT 0,
    queue         TEXT NOT NULL,
    tenant        TEXT,
    ordering_key  TEXT,
    format        TEXT NOT NULL,
    target        TEXT NOT NULL,
    repeatable    INTEGER NOT NULL,
    keyed         INTEGER NOT NULL,
    parked        INTEGER NOT NULL,
    in_flight     INTEGER NOT NULL,
    may_have_run  INTEGER NOT NULL,
    redrives      INTEGER NOT NULL,
    leased_until  INTEGER NOT NULL,
    wait_until    INTEGER NOT NULL,
    backoff_until INTEGER NOT NULL,
    created_at    INTEGER NOT NULL,
    updated_at    INTEGER NOT NULL,
    attempts      TEXT NOT NULL,
    head          BLOB NOT NULL,
    body          BLOB NOT NULL
);
CREATE INDEX seawall_letters_queue ON seawall_letters (queue, position);
CREATE INDEX seawall_letters_unparked ON seawall_letters (queue, position) WHERE parked = 0;
CREATE INDEX seawall_letters_parked ON seawall_letters (queue, position) WHERE parked = 1;
CREATE INDEX seawall_letters_in_flight ON seawall_letters (queue, leased_until) WHERE in_flight = 1;
CREATE INDEX seawall_letters_tenant ON seawall_letters (queue, tenant, position) WHERE tenant IS NOT NULL;
CREATE INDEX seawall_letters_order ON seawall_letters (queue, ordering_key, position)
    WHERE parked = 0 AND ordering_key IS NOT NULL;

-- The depth of each queue, so that nothing has to count its records.
CREATE TABLE seawall_depths (
    queue    TEXT PRIMARY KEY,
    unparked INTEGER NOT NULL,
    parked   INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TRIGGER seawall_letters_added AFTER INSERT ON seawall_letters BEGIN
    INSERT INTO seawall_depths VALUES (NEW.queue, 1 - NEW.parked, NEW.parked)
    ON CONFLICT (queue) DO UPDATE SET unparked = unparked + 1 - NEW.parked, parked = parked + NEW.parked;
END;
CREATE TRIGGER seawall_letters_moved AFTER UPDATE OF parked ON seawall_letters WHEN NEW.parked <> OLD.parked BEGIN
    UPDATE seawall_depths SET unparked = unparked + OLD.parked - NEW.parked, parked = parked + NEW.parked - OLD.parked
    WHERE queue = OLD.queue;
END;
CREATE TRIGGER seawall_letters_removed AFTER DELETE ON seawall_letters BEGIN
    UPDATE seawall_depths SET unparked = unparked - 1 + OLD.parked, parked = parked - OLD.parked WHERE queue = OLD.queue;
END;

CREATE TABLE seawall_keys (
    id          BLOB PRIMARY KEY NOT NULL,
    fingerprint BLOB NOT NULL,
    owner       TEXT NOT NULL,
    done        INTEGER NOT NULL DEFAULT 0,
    expires_at  INTEGER NOT NULL,
    head        BLOB,
    body        BLOB
);
CREATE INDEX seawall_keys_expiry ON seawall_keys (expires_at);
