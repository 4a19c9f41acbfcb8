-- `resource` is a digest of the queue, tenant and URL of a PUT or DELETE, and null for any other record. The records of
-- one resource are in the order of `ordered_at`, and then of `position`. `superseded_at` is 0 until a later one may have
-- taken effect. The program fills in the first two for the records that are there, in the same transaction.
ALTER TABLE seawall_letters ADD COLUMN resource BLOB;
ALTER TABLE seawall_letters ADD COLUMN ordered_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE seawall_letters ADD COLUMN superseded_at INTEGER NOT NULL DEFAULT 0;
CREATE INDEX seawall_letters_resource ON seawall_letters (resource, ordered_at, position)
    WHERE resource IS NOT NULL AND superseded_at = 0;
CREATE INDEX seawall_letters_resource_leased ON seawall_letters (resource)
    WHERE resource IS NOT NULL AND leased_until > 0;

-- The names of the headers that were left out as secrets, as a list in JSON.
ALTER TABLE seawall_letters ADD COLUMN dropped_headers TEXT NOT NULL DEFAULT '[]';
