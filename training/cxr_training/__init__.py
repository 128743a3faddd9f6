"""Train, evaluate and export model bundles for cxr-daemon."""
