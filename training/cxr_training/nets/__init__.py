"""Keras networks: backbones, heads and their files."""
