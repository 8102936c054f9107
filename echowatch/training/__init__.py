"""Training and scoring models. This is the only package that imports torch."""
