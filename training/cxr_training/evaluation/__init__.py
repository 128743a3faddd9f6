"""Measuring runs and bundles."""
