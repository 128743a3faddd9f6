"""Records, the catalogue of findings, and the rules for studies and messages. Nothing here does I/O."""
