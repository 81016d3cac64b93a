"""What the daemon needs from the operating system: files, logs, systemd and other programs."""
