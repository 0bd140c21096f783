# docs/operations.md says how to start it. There is no default password or key.
x-knowtrace: &knowtrace
  image: knowtrace
  pull_policy: never
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-database: &database
  KNOWTRACE_DATABASE_URL: postgresql://knowtrace@postgres:5432/knowtrace
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: knowtrace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, knowtrace]
      interval: 5s
      retries: 20

  # Only this service builds the image. Several builds under one tag fail with "image already exists".
  api:
    <<: *knowtrace
    build: .
    pull_policy: build
    command: [knowtrace, serve, --host, 0.0.0.0, --port, "8000", --no-trainer]
    environment:
      <<: *database
      KNOWTRACE_ADMIN_KEY: ${KNOWTRACE_ADMIN_KEY:?set KNOWTRACE_ADMIN_KEY in .env}
      KNOWTRACE_CORS_ORIGINS: ${KNOWTRACE_CORS_ORIGINS:-}
    ports: ["127.0.0.1:8000:8000"] # plain HTTP, for a proxy with TLS on this machine
    depends_on:
      postgres: { condition: service_healthy }

  trainer:
    <<: *knowtrace
    command: [knowtrace, worker]
    environment:
      <<: *database
      KNOWTRACE_DASK_SCHEDULER: ${KNOWTRACE_DASK_SCHEDULER:-}
    volumes: ["scratch:/data"]
    healthcheck: { disable: true }
    depends_on:
      postgres: { condition: service_healthy }

  # Whoever reaches the scheduler can run code on the workers, so it publishes no port.
  scheduler:
    <<: *knowtrace
    profiles: [dask]
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard]
    healthcheck: { disable: true }

  dask-worker:
    <<: *knowtrace
    profiles: [dask]
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard]
    deploy: { replicas: 2 }
    healthcheck: { disable: true }
    depends_on: [scheduler]

volumes:
  database:
  scratch:
