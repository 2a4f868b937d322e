# The service on PostgreSQL:
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env
#   docker compose up
# The first start prints the admin's password. The secret key is made then too, and kept in the volume "data".
services:
  acequia:
    build: .
    ports: ["127.0.0.1:8080:8080"]
    environment:
      ACEQUIA_DATABASE_URL: postgres://acequia:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}@postgres/acequia
      ACEQUIA_ADMIN_EMAIL: ${ACEQUIA_ADMIN_EMAIL:-admin@localhost}
      ACEQUIA_ADMIN_PASSWORD: ${ACEQUIA_ADMIN_PASSWORD:-}
      ACEQUIA_SECRET_KEY: ${ACEQUIA_SECRET_KEY:-}
      ACEQUIA_CORS_ORIGINS: ${ACEQUIA_CORS_ORIGINS:-}
    volumes: ["data:/data"]
    depends_on:
      postgres: { condition: service_healthy }
    # Longer than the service takes to drain and hand its runs back.
    stop_grace_period: 40s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: acequia
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: &postgres-health
      test: ["CMD", "pg_isready", "--host", "127.0.0.1"]
      interval: 1s
      retries: 60
    restart: unless-stopped

  # The servers below are for tests/servers, which sets their variables.
  test-postgres:
    profiles: [test]
    image: postgres:15
    ports: ["127.0.0.1::5432"]
    shm_size: 1gb
    environment:
      POSTGRES_PASSWORD: ${TEST_PASSWORD:-}
      POSTGRES_INITDB_ARGS: --encoding UTF8 --locale C
    volumes: ["${ACEQUIA_TEST_TLS_DIR:-./tests}:/tls:ro"]
    # The server takes only a key that nobody else can read.
    entrypoint:
      - sh
      - -c
      - >-
        install -o postgres -m 600 /tls/server.key /tmp/server.key &&
        exec docker-entrypoint.sh postgres ${TEST_POSTGRES_OPTIONS:-} -c hba_file=/tls/pg_hba.conf
        -c ssl_cert_file=/tls/server.pem -c ssl_key_file=/tmp/server.key -c ssl_ca_file=/tls/ca.pem
    healthcheck: *postgres-health

  test-mariadb: &mysql-server
    profiles: [test]
    image: mariadb:10.11
    ports: ["127.0.0.1::3306"]
    environment:
      MYSQL_ROOT_PASSWORD: ${TEST_PASSWORD:-}
    volumes: ["${ACEQUIA_TEST_TLS_DIR:-./tests}:/tls:ro"]
    command: ${TEST_MYSQL_OPTIONS:-} --ssl-ca=/tls/ca.pem --ssl-cert=/tls/server.pem --ssl-key=/tls/server.key
    healthcheck:
      test: ["CMD", "bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/3306"]
      interval: 1s
      retries: 120

  test-mysql:
    <<: *mysql-server
    image: mysql:8.4

  test-mailpit:
    profiles: [test]
    image: axllent/mailpit
    ports: ["127.0.0.1::1025", "127.0.0.1::8025"]
    volumes: ["${ACEQUIA_TEST_TLS_DIR:-./tests}:/tls:ro"]
    command: >-
      --disable-version-check --smtp-disable-rdns --smtp-auth-accept-any --smtp-require-starttls
      --smtp-tls-cert /tls/server.pem --smtp-tls-key /tls/server.key

  test-minio:
    profiles: [test]
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    ports: ["127.0.0.1::9000"]
    environment:
      MINIO_ROOT_USER: acequia
      MINIO_ROOT_PASSWORD: ${TEST_PASSWORD:-}
    entrypoint: ["sh", "-c", "mkdir -p /data/acequia && exec minio server /data"]
    healthcheck:
      test: ["CMD", "mc", "ready", "local"]
      interval: 1s
      retries: 60

volumes:
  data:
  postgres:
