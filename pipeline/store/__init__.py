"""Where stages keep their results and checkpoints: a folder, or a prefix in S3."""
