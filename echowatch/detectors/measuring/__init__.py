"""Measurements that the streams of height against time share."""
