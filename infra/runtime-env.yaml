# For a stock Ray 2.61 cluster. Set the three addresses, then, from the project's root:
#   ray job submit --runtime-env infra/runtime-env.yaml -- python -m pipeline.run all
# Keep secrets out of this file: whoever can list the cluster's jobs can read it.
working_dir: .
pip:
  # The uploaded project, with the dependencies that its pyproject.toml names.
  - ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}
config:
  setup_timeout_seconds: 1800
env_vars:
  MLFLOW_TRACKING_URI: http://mlflow.example:5000
  HAE_STORE: s3://your-bucket/hae/store
  HAE_OUT: s3://your-bucket/hae/out
  # For an S3 server that is not Amazon's:
  # AWS_ENDPOINT_URL: http://s3.example:8333
