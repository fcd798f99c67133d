"""Start-up, stores and launches. The only package that knows Legate."""
