"""New images for a classifier: `hae augment`, its tests of whether they help, and the torchvision transform."""
