BEGIN TRANSACTION;
CREATE TABLE seawall_depths (
    queue    TEXT PRIMARY KEY,
    unparked INTEGER NOT NULL,
    parked   INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO "seawall_depths" VALUES('events',0,1);
INSERT INTO "seawall_depths" VALUES('test',1,0);
CREATE TABLE seawall_keys (
    id          BLOB PRIMARY KEY NOT NULL,
    fingerprint BLOB NOT NULL,
    owner       TEXT NOT NULL,
    done        INTEGER NOT NULL DEFAULT 0,
    expires_at  INTEGER NOT NULL,
    head        BLOB,
    body        BLOB
);
INSERT INTO "seawall_keys" VALUES(X'CF326359C61F148D817CB05BC6FEE1E766CFDB28A07070CC847FA1DC645890BB',X'EE2B50C0AB2F813920B7D7CE88536CE170D410384A9079F28854FB04E502E400','3e91b991-49e9-49c5-a7ee-7c0638dca852',1,1127698137329685,X'3230310A636F6E74656E742D747970653A20746578742F706C61696E3B20636861727365743D7574662D380A782D72756E3A20300A0A',X'6F72646572');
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
INSERT INTO "seawall_letters" VALUES(1,'01a2aee3-aff5-73bc-84dc-531614993241',1,'test','acme','order-1','http','http://shop.invalid',1,1,0,0,1,0,0,0,0,1798230487031,1798230487033,'[{"at":1798230487032,"status":503,"outcome":"status 503","may_have_run":true}]',X'504F535420687474703A2F2F73686F702E696E76616C69642F6F72646572733F613D310A6964656D706F74656E63792D6B65793A206B310A782D6F64643A20FF0A0A',X'00FF6F72646572');
INSERT INTO "seawall_letters" VALUES(2,'01a2aee3-afff-76a8-940b-20b9591ae73a',1,'events',NULL,NULL,'json','',1,0,1,0,1,0,0,0,0,1798230487041,1798230487044,'[{"at":1798230487042,"status":null,"outcome":"poison","may_have_run":true}]',X'',X'5B312C325D');
CREATE TABLE seawall_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO "seawall_migrations" VALUES(1,'format 1','2026-12-25 20:28:07',1,X'C4187BFA608D7863EDEBA9D396578F87B3C1E5F1C669848561FC833D379D2221E4899C546537C53DBEA0080FE4557288',1391209);
CREATE INDEX seawall_letters_queue ON seawall_letters (queue, position);
CREATE INDEX seawall_letters_unparked ON seawall_letters (queue, position) WHERE parked = 0;
CREATE INDEX seawall_letters_parked ON seawall_letters (queue, position) WHERE parked = 1;
CREATE INDEX seawall_letters_in_flight ON seawall_letters (queue, leased_until) WHERE in_flight = 1;
CREATE INDEX seawall_letters_tenant ON seawall_letters (queue, tenant, position) WHERE tenant IS NOT NULL;
CREATE INDEX seawall_letters_order ON seawall_letters (queue, ordering_key, position)
    WHERE parked = 0 AND ordering_key IS NOT NULL;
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
CREATE INDEX seawall_keys_expiry ON seawall_keys (expires_at);
COMMIT;
