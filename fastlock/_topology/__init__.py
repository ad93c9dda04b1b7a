"""Finds the servers behind an address, connects to them, and keeps checking who is master."""
