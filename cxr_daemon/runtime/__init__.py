"""The running daemon: its stages, threads, signals and systemd."""
