-- The states of streams whose destination, the `site`, can't keep them. An `intent` is a publish whose end is not
-- known yet, and the `next` columns are what then holds.
CREATE TABLE kept_states (
    site TEXT NOT NULL,
    owner TEXT NOT NULL,
    stream TEXT NOT NULL,
    home_id TEXT NOT NULL,
    step_id TEXT NOT NULL,
    fence BIGINT NOT NULL,
    run TEXT,
    rows_written BIGINT,
    note TEXT,
    ledger_id TEXT,
    intent TEXT,
    next_run TEXT,
    next_rows_written BIGINT,
    next_note TEXT,
    next_ledger_id TEXT,
    PRIMARY KEY (site, owner, stream)
);
CREATE INDEX kept_states_by_home ON kept_states (home_id);

CREATE TABLE kept_ledgers (
    site TEXT NOT NULL,
    owner TEXT NOT NULL,
    stream TEXT NOT NULL,
    ledger_id TEXT NOT NULL,
    part BIGINT NOT NULL,
    hashes BYTEA NOT NULL,
    PRIMARY KEY (site, owner, stream, ledger_id, part),
    FOREIGN KEY (site, owner, stream) REFERENCES kept_states (site, owner, stream) ON DELETE CASCADE
);

-- `manifest` is the key of the current revision, inside the `folder`.
CREATE TABLE datasets (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    folder TEXT NOT NULL UNIQUE,
    manifest TEXT NOT NULL,
    revision BIGINT NOT NULL,
    table_count BIGINT NOT NULL,
    row_count BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    source TEXT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (workspace_id, name)
);

-- A hold keeps the files of one revision, and those that its holder writes. One that has expired asks for a sweep.
CREATE TABLE dataset_holds (
    id TEXT PRIMARY KEY,
    folder TEXT NOT NULL,
    manifest TEXT,
    expires_at BIGINT NOT NULL
);
CREATE INDEX dataset_holds_by_folder ON dataset_holds (folder);

-- By name, since a definition may name a dataset that is not there yet.
CREATE TABLE dataset_uses (
    pipeline_id TEXT NOT NULL,
    version BIGINT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (pipeline_id, version, name),
    FOREIGN KEY (pipeline_id, version) REFERENCES versions (pipeline_id, version) ON DELETE CASCADE
);
CREATE INDEX dataset_uses_by_name ON dataset_uses (name);

CREATE TABLE job_datasets (
    job_id TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    PRIMARY KEY (job_id, name)
);
