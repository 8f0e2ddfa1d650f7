# Ray, MLflow on PostgreSQL, and S3. docs/cluster.md says how to make the secrets.
name: hae

# Only `bucket` builds it: several builds of one name at once can fail.
x-image: &image
  image: hae
  pull_policy: never

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it in infra/.env}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it in infra/.env}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-ray: &ray
  <<: *image
  init: true
  shm_size: 4gb
  stop_grace_period: 40s
  environment:
    <<: *s3-client
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in infra/.env}
    RAY_JOB_STOP_WAIT_TIME_S: "30"
    MLFLOW_TRACKING_URI: http://mlflow:5000
    MLFLOW_TRACKING_USERNAME: admin
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?set it in infra/.env}
    HAE_STORE: s3://hae/store
    HAE_OUT: s3://hae/out

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, mlflow], interval: 3s, retries: 20}

  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -s3 -s3.port.iceberg=0 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *s3-keys
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]

  bucket:
    image: hae
    pull_policy: build
    build: {context: .., dockerfile: infra/Dockerfile}
    environment:
      <<: *s3-client
      AWS_RETRY_MODE: standard
      AWS_MAX_ATTEMPTS: "12"
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "hae" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="hae")
    depends_on: [s3]

  mlflow:
    <<: *image
    command: mlflow server --app-name basic-auth --host 0.0.0.0 --workers 2 --artifacts-destination s3://hae/mlflow
    environment:
      <<: *s3-client
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow:${POSTGRES_PASSWORD}@postgres/mlflow
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?set it in infra/.env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?set it in infra/.env}
      # Without this, requests to the service's name get 403 while /health says 200.
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    healthcheck: {test: [CMD, wget, -qO-, "http://127.0.0.1:5000/health"], interval: 3s, retries: 40}
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  ray-head:
    <<: *ray
    # That file keeps the head from probing the clouds' metadata addresses.
    command:
      - sh
      - -c
      - echo {} > ~/ray_bootstrap_config.yaml && exec ray start --head --block --num-cpus=0 --dashboard-host=0.0.0.0
    ports: ["127.0.0.1:8265:8265"]
    # The jobs API is the last part of the head to come up.
    healthcheck: {test: [CMD, ray, job, list, "--address=http://127.0.0.1:8265"], interval: 30s, start_period: 120s}
    depends_on:
      mlflow: {condition: service_healthy}

  ray-worker:
    <<: *ray
    command: ray start --block --address=ray-head:6379
    restart: on-failure
    # On a machine with NVIDIA's container toolkit, add: gpus: all
    depends_on:
      ray-head: {condition: service_healthy}

volumes:
  postgres:
  s3:
