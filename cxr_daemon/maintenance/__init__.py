"""Looking after a site: scheduled jobs, checks, backups and validation."""
