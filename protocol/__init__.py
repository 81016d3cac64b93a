"""What travels between the daemon, its clients and its agents."""
