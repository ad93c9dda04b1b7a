"""The Python side of a running client: its supervisor thread and its users' callbacks."""
