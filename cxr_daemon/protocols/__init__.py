"""The wire protocols that several stages share."""
