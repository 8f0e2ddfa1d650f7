"""One module for each stage: plain functions that know nothing of Ray or MLflow."""
