"""Finds and fetches studies in the archive: for catch-up, priors and pilots."""
