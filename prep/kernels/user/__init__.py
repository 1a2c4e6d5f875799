"""The user's own function or class: knowing it, calling it, and storing what it gives."""
