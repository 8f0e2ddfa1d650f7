"""StyleGAN2, pSp and the hyperbolic autoencoder."""
