"""HFF-Net: a Hybrid Task Cascade with three added modules, written so that every shape is fixed."""
