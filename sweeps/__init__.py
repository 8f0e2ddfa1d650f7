"""Ray Tune studies over the pipeline's stages: `python -m sweeps.run STUDY`."""
