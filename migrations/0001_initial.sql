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
    sealed_mail BYTEA,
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

-- `spec` is the whole job. The two state columns are its key in `sync_records`.
CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    type TEXT NOT NULL,
    spec TEXT NOT NULL,
    state_home TEXT NOT NULL,
    state_step TEXT NOT NULL,
    revision BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (workspace_id, name),
    UNIQUE (state_home, state_step)
);

CREATE TABLE job_connections (
    job_id TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    connection_id TEXT NOT NULL REFERENCES connections (id),
    PRIMARY KEY (job_id, connection_id)
);
CREATE INDEX job_connections_by_connection ON job_connections (connection_id);

CREATE TABLE pipelines (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    description TEXT NOT NULL,
    status TEXT NOT NULL,
    active_version BIGINT NOT NULL,
    last_version BIGINT NOT NULL,
    run_settings TEXT NOT NULL,
    visibility TEXT NOT NULL,
    owner_id TEXT NOT NULL,
    owner TEXT NOT NULL,
    edit_lock TEXT,
    schedule TEXT NOT NULL,
    scheduled BIGINT NOT NULL,
    sealed_notifications BYTEA,
    last_run_id TEXT,
    next_run_at BIGINT,
    revision BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (workspace_id, name)
);
CREATE INDEX pipelines_by_name ON pipelines (workspace_id, name_key, id);
CREATE INDEX pipelines_by_next_run ON pipelines (next_run_at) WHERE next_run_at IS NOT NULL;
CREATE INDEX private_pipelines ON pipelines (workspace_id) WHERE visibility = 'private';

CREATE TABLE shares (
    pipeline_id TEXT NOT NULL REFERENCES pipelines (id) ON DELETE CASCADE,
    workspace_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (pipeline_id, user_id),
    FOREIGN KEY (workspace_id, user_id) REFERENCES members (workspace_id, user_id) ON DELETE CASCADE
);
CREATE INDEX shares_by_user ON shares (user_id);

CREATE TABLE skipped_slots (
    pipeline_id TEXT NOT NULL REFERENCES pipelines (id) ON DELETE CASCADE,
    slot_at BIGINT NOT NULL,
    reason TEXT NOT NULL,
    run_id TEXT,
    PRIMARY KEY (pipeline_id, slot_at)
);

-- The two window columns count the calls of the minute that began with `window_start`.
CREATE TABLE endpoints (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL,
    pipeline_id TEXT NOT NULL REFERENCES pipelines (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    prefix TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    expires_at BIGINT,
    rate_limit BIGINT NOT NULL,
    sealed_signature BYTEA NOT NULL,
    window_start BIGINT NOT NULL DEFAULT 0,
    window_calls BIGINT NOT NULL DEFAULT 0,
    use_count BIGINT NOT NULL DEFAULT 0,
    last_used_at BIGINT,
    created_at BIGINT NOT NULL,
    UNIQUE (pipeline_id, name)
);

-- The outbox of notifications. `due_at` is null once nothing more is tried.
CREATE TABLE deliveries (
    id TEXT PRIMARY KEY,
    pipeline_id TEXT NOT NULL REFERENCES pipelines (id) ON DELETE CASCADE,
    run_id TEXT,
    channel TEXT NOT NULL,
    sealed_url BYTEA NOT NULL,
    notice TEXT NOT NULL,
    status TEXT NOT NULL,
    attempts TEXT NOT NULL,
    due_at BIGINT,
    created_at BIGINT NOT NULL
);
CREATE INDEX deliveries_by_pipeline ON deliveries (pipeline_id, created_at, id);
CREATE INDEX deliveries_by_age ON deliveries (created_at);
CREATE INDEX due_deliveries ON deliveries (due_at) WHERE due_at IS NOT NULL;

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

CREATE TABLE job_uses (
    pipeline_id TEXT NOT NULL,
    version BIGINT NOT NULL,
    job_id TEXT NOT NULL REFERENCES jobs (id),
    PRIMARY KEY (pipeline_id, version, job_id),
    FOREIGN KEY (pipeline_id, version) REFERENCES versions (pipeline_id, version) ON DELETE CASCADE
);
CREATE INDEX job_uses_by_job ON job_uses (job_id);

-- A home is the pipeline or job in which the state began. A job may outlive it, so it is no foreign key.
-- A stream without a record has its step's generation, and a step without a row has 0.
CREATE TABLE sync_steps (
    home_id TEXT NOT NULL,
    step_id TEXT NOT NULL,
    generation BIGINT NOT NULL,
    last_reset TEXT,
    PRIMARY KEY (home_id, step_id)
);

CREATE TABLE sync_records (
    home_id TEXT NOT NULL,
    step_id TEXT NOT NULL,
    stream TEXT NOT NULL,
    record TEXT NOT NULL,
    last_reset TEXT,
    PRIMARY KEY (home_id, step_id, stream)
);

-- The runs of a lane take turns, `width` at a time. It has the id of a pipeline or a job.
CREATE TABLE lanes (
    id TEXT PRIMARY KEY,
    last_number BIGINT NOT NULL,
    unfinished BIGINT NOT NULL,
    width BIGINT NOT NULL,
    failing BIGINT NOT NULL,
    fence BIGINT NOT NULL
);

-- What many runs share: their pipeline or job, and their destinations. The history is filtered through these.
CREATE TABLE run_routes (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL,
    owner_id TEXT NOT NULL,
    is_job BIGINT NOT NULL,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    destinations TEXT NOT NULL
);
CREATE INDEX run_routes_by_name ON run_routes (workspace_id, name_key, owner_id);
CREATE INDEX run_routes_by_owner ON run_routes (owner_id);

CREATE TABLE route_destinations (
    route_id TEXT NOT NULL REFERENCES run_routes (id) ON DELETE CASCADE,
    connection TEXT NOT NULL,
    PRIMARY KEY (route_id, connection)
);

-- `turn` and `lease_until` are null once the run has finished. Before, `turn` is 'now', 'later' or 'held', and
-- `lease_until` is in the past while no worker holds it.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL,
    route_id TEXT NOT NULL REFERENCES run_routes (id) ON DELETE CASCADE,
    lane_id TEXT NOT NULL,
    number BIGINT NOT NULL,
    version BIGINT,
    status TEXT NOT NULL,
    trigger_type TEXT NOT NULL,
    triggered_by TEXT NOT NULL,
    retry_of TEXT,
    idempotency_key TEXT,
    queued_at BIGINT NOT NULL,
    started_at BIGINT,
    finished_at BIGINT,
    interruptions BIGINT NOT NULL,
    fence BIGINT NOT NULL,
    turn TEXT,
    lease_until BIGINT,
    rows_read BIGINT NOT NULL,
    rows_written BIGINT NOT NULL,
    rows_rejected BIGINT NOT NULL,
    rows_deleted BIGINT NOT NULL,
    rows_estimated BIGINT,
    error TEXT
);
CREATE INDEX runs_by_time ON runs (workspace_id, queued_at, id);
CREATE INDEX runs_by_status ON runs (workspace_id, status, trigger_type, queued_at, id);
CREATE INDEX route_runs_by_time ON runs (route_id, queued_at, id);
CREATE INDEX route_runs_by_status ON runs (route_id, status, trigger_type, queued_at, id);
CREATE INDEX unfinished_runs ON runs (lane_id, turn, number) WHERE turn IS NOT NULL;
CREATE INDEX runs_in_turn ON runs (queued_at) WHERE turn = 'now';
CREATE UNIQUE INDEX runs_by_idempotency_key ON runs (idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE UNIQUE INDEX retries ON runs (retry_of) WHERE retry_of IS NOT NULL;

-- Apart from `runs`, whose rows are rewritten several times a second.
CREATE TABLE run_snapshots (
    run_id TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    snapshot TEXT NOT NULL
);

CREATE TABLE run_payloads (
    run_id TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    content_type TEXT,
    sealed_body BYTEA NOT NULL
);

-- The tables that steps are loading. A lock lasts until its step's end is saved, through any crash.
CREATE TABLE load_locks (
    name TEXT PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    step_place BIGINT NOT NULL
);
CREATE INDEX load_locks_by_run ON load_locks (run_id);

CREATE TABLE run_steps (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    place BIGINT NOT NULL,
    step_id TEXT NOT NULL,
    name TEXT NOT NULL,
    type TEXT NOT NULL,
    job TEXT,
    parent TEXT,
    branch BIGINT,
    attempts BIGINT NOT NULL,
    past_undoing BIGINT NOT NULL,
    outputs TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at BIGINT,
    finished_at BIGINT,
    error TEXT,
    carried_over BIGINT NOT NULL,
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
    carried_over BIGINT NOT NULL,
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
