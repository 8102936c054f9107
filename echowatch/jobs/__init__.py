"""Work that ends: detect, backfill, doctor and retention."""
