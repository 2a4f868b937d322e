-- One history serves SQLite and PostgreSQL, so it keeps to TEXT, BIGINT and BYTEA.
-- Ids are UUID text, times are microseconds since 1970, and a `name_key` is the name in lower case.

CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE users (
    id TEXT PRIMARY KEY,
    email TEXT NOT NULL UNIQUE,
    password_hash TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    name_key TEXT NOT NULL,
    revision BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE members (
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    user_id TEXT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    role TEXT NOT NULL,
    revision BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, user_id)
);
CREATE INDEX members_by_user ON members (user_id);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    user_id TEXT NOT NULL REFERENCES users (id) ON DELETE CASCADE,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    expires_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_user ON sessions (user_id);

-- Used tokens stay until they would have expired, so that a replay is recognized.
CREATE TABLE refresh_tokens (
    digest TEXT PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    used BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX refresh_tokens_by_session ON refresh_tokens (session_id);

CREATE TABLE sign_in_failures (
    email TEXT NOT NULL,
    address TEXT NOT NULL,
    failed_at BIGINT NOT NULL
);
CREATE INDEX sign_in_failures_by_email ON sign_in_failures (email, failed_at);

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    role TEXT NOT NULL,
    prefix TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    last_used_at BIGINT,
    UNIQUE (workspace_id, name)
);

CREATE TABLE audit_entries (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    created_at BIGINT NOT NULL,
    actor_id TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    resource_type TEXT NOT NULL,
    resource_id TEXT NOT NULL,
    resource_name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    detail TEXT,
    request_id TEXT
);
CREATE INDEX audit_entries_by_time ON audit_entries (workspace_id, created_at, id);

CREATE TABLE connections (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    description TEXT NOT NULL,
    type TEXT NOT NULL,
    read_only BIGINT NOT NULL,
    settings TEXT NOT NULL,
    sealed_secrets BYTEA NOT NULL,
    revision BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (workspace_id, name)
);

CREATE TABLE pipelines (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    description TEXT NOT NULL,
    status TEXT NOT NULL,
    active_version BIGINT NOT NULL,
    last_version BIGINT NOT NULL,
    last_run_id TEXT,
    last_run_number BIGINT NOT NULL,
    next_run_at BIGINT,
    fence BIGINT NOT NULL,
    sync_generation BIGINT NOT NULL,
    last_reset TEXT,
    revision BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (workspace_id, name)
);
CREATE INDEX pipelines_by_name ON pipelines (workspace_id, name_key, id);

-- The columns between `step_count` and `definition` repeat what the pipeline list shows of the definition.
CREATE TABLE versions (
    pipeline_id TEXT NOT NULL REFERENCES pipelines (id) ON DELETE CASCADE,
    version BIGINT NOT NULL,
    label TEXT,
    created_by TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    step_count BIGINT NOT NULL,
    sources TEXT NOT NULL,
    destinations TEXT NOT NULL,
    destination_key TEXT NOT NULL,
    definition TEXT NOT NULL,
    PRIMARY KEY (pipeline_id, version)
);

CREATE TABLE connection_uses (
    pipeline_id TEXT NOT NULL,
    version BIGINT NOT NULL,
    connection_id TEXT NOT NULL REFERENCES connections (id),
    used_as TEXT NOT NULL,
    PRIMARY KEY (pipeline_id, version, connection_id, used_as),
    FOREIGN KEY (pipeline_id, version) REFERENCES versions (pipeline_id, version) ON DELETE CASCADE
);
CREATE INDEX connection_uses_by_connection ON connection_uses (connection_id);

-- A stream without a row has its pipeline's `sync_generation`.
CREATE TABLE sync_records (
    pipeline_id TEXT NOT NULL REFERENCES pipelines (id) ON DELETE CASCADE,
    step_id TEXT NOT NULL,
    stream TEXT NOT NULL,
    record TEXT NOT NULL,
    last_reset TEXT,
    PRIMARY KEY (pipeline_id, step_id, stream)
);

-- `lease_until` is null once the run has finished, and in the past while no worker holds it.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL,
    pipeline_id TEXT NOT NULL REFERENCES pipelines (id) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    version BIGINT NOT NULL,
    status TEXT NOT NULL,
    trigger_type TEXT NOT NULL,
    triggered_by TEXT NOT NULL,
    idempotency_key TEXT,
    queued_at BIGINT NOT NULL,
    started_at BIGINT,
    finished_at BIGINT,
    interruptions BIGINT NOT NULL,
    fence BIGINT NOT NULL,
    lease_until BIGINT,
    rows_read BIGINT NOT NULL,
    rows_written BIGINT NOT NULL,
    rows_rejected BIGINT NOT NULL,
    rows_deleted BIGINT NOT NULL,
    rows_estimated BIGINT,
    error TEXT
);
CREATE INDEX runs_by_time ON runs (workspace_id, queued_at, id);
CREATE INDEX runs_by_pipeline ON runs (pipeline_id, queued_at, id);
CREATE INDEX unfinished_runs ON runs (pipeline_id, number) WHERE lease_until IS NOT NULL;
CREATE UNIQUE INDEX runs_by_idempotency_key ON runs (pipeline_id, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- Apart from `runs`, whose rows are rewritten several times a second.
CREATE TABLE run_definitions (
    run_id TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    definition TEXT NOT NULL
);

CREATE TABLE run_steps (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    place BIGINT NOT NULL,
    step_id TEXT NOT NULL,
    name TEXT NOT NULL,
    type TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at BIGINT,
    finished_at BIGINT,
    error TEXT,
    PRIMARY KEY (run_id, place)
);

CREATE TABLE run_streams (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    step_place BIGINT NOT NULL,
    place BIGINT NOT NULL,
    name TEXT NOT NULL,
    destination TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at BIGINT,
    finished_at BIGINT,
    error TEXT,
    rows_read BIGINT NOT NULL,
    rows_written BIGINT NOT NULL,
    rows_rejected BIGINT NOT NULL,
    rows_deleted BIGINT NOT NULL,
    rows_estimated BIGINT,
    comparison TEXT,
    PRIMARY KEY (run_id, step_place, place)
);

CREATE TABLE run_logs (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    level TEXT NOT NULL,
    step TEXT,
    stream TEXT,
    message TEXT NOT NULL,
    PRIMARY KEY (run_id, number)
);

-- A rejected row has a `reason`, and a key that a comparison found has a `difference`.
CREATE TABLE run_aside_rows (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    step TEXT NOT NULL,
    stream TEXT NOT NULL,
    reason TEXT,
    difference TEXT,
    sealed_values BYTEA NOT NULL,
    PRIMARY KEY (run_id, number)
);
