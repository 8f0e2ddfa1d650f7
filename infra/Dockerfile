# One image for Ray's head, its workers and the MLflow server. From the project's root:
#   docker build -f infra/Dockerfile -t hae .
# torch's wheel brings its CUDA libraries, so a GPU node needs only driver 580 and the container toolkit.
FROM python:3.12-slim

# KubeRay's health probes call wget, and torch.compile a C and a C++ compiler.
RUN apt-get update && apt-get install -y --no-install-recommends wget gcc g++ && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir torch==2.14.1 torchvision==0.29.1 'psycopg2-binary>=2.9,<3'

WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY hae hae
COPY pipeline pipeline
COPY sweeps sweeps
RUN pip install --no-cache-dir '.[umap]'

RUN useradd --create-home --uid 1000 hae && chown hae /app
USER hae
# GKE mounts the driver there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL="" MLFLOW_DISABLE_TELEMETRY=true
