# For a stock Ray 2.61 cluster on Python 3.11 or later. Set the three addresses, then, from the project's root:
#   ray job submit --runtime-env infra/runtime-env.yaml -- python -m pipeline.run all
# Keep secrets out of this file: whoever can list the cluster's jobs can read it.
working_dir: .
pip:
  # As in pyproject.toml. Ray keeps an environment for each such list, so they are named here in full.
  - boto3>=1.36,<2
  - cachetools>=5.5,<9
  - clean-fid>=0.1.35,<0.2
  - docstring-parser>=0.17,<1
  - filelock>=3.12,<5
  - geoopt>=0.5.1,<0.6
  - huggingface-hub>=0.30,<3
  - imagecodecs>=2025.3.30
  - jinja2>=3.1,<4
  - jsonargparse[signatures]>=4.55,<5
  - lpips>=0.1.4,<0.2
  - matplotlib>=3.9,<4
  - mlflow[auth]>=3.18,<4
  - numpy>=2,<3
  - optuna>=4,<6
  - pandas>=2.2,<4
  - pillow>=11,<14
  - pi-heif>=1.1,<2
  - psutil>=6,<9
  - pyarrow>=18,<27
  - pyyaml>=6,<7
  - ray[default,train,tune]>=2.61,<2.62
  - requests>=2.32,<3
  - rich>=13,<16
  - safetensors>=0.5,<1
  - scikit-learn>=1.7.1,<2
  - scipy>=1.13,<2
  - sqlalchemy>=2,<3
  - tensorboardx>=2.6.2,<3
  - tifffile>=2025.3.30
  - timm>=1.0.20,<2
  - torch>=2.11,<2.15
  - torch>=2.14; sys_platform == 'darwin'
  - torchvision>=0.26,<0.30
config:
  # Ray fails a job that is still pending after 900 s. To allow more, raise this, and start the head with a higher
  # RAY_JOB_START_TIMEOUT_SECONDS.
  setup_timeout_seconds: 840
env_vars:
  MLFLOW_TRACKING_URI: http://mlflow.example:5000
  HAE_STORE: s3://your-bucket/hae/store
  HAE_OUT: s3://your-bucket/hae/out
  # Time for a last checkpoint after `ray job stop`.
  RAY_JOB_STOP_WAIT_TIME_S: "30"
  # For an S3 server that is not Amazon's:
  # AWS_ENDPOINT_URL: http://s3.example:8333
