"""Who may connect: the token, the Host and Origin checks, and browsers that are signed in."""
