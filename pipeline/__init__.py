"""The stages, their store, and the Ray and MLflow around them. The entry point is `pipeline.run`."""
