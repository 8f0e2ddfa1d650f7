"""The second paper's models, which split an image into a class code and a style code."""
