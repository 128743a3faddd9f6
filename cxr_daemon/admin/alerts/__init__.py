"""Alerts by e-mail and webhook. Each is sent once, and again when it is over."""
