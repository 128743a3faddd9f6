"""Looking after a site: scheduled jobs, checks and backups."""
