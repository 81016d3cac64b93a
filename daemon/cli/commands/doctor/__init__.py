"""`turnkeeper doctor`."""
