"""StyleGAN2, pSp, the hyperbolic autoencoder and the frozen pretrained networks."""
