"""`hae bench` and `hae check`. They need no data, no download, and neither Ray nor MLflow."""
