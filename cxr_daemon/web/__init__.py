"""The worklist, its JSON API, and the probes."""
