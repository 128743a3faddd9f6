"""Inference on a Ray Serve deployment, over HTTP: prepared pixels go as .npy, and outputs return as .npz."""

BUNDLE_HEADER = "x-cxr-bundle"
WRONG_BUNDLE = 409
