"""Making and judging models. The only package that imports torch."""
