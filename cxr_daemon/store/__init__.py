"""The database and the spool. No other package speaks SQL."""
