"""What each family of recipes trains: its network, batches and loss."""
