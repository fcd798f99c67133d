"""The automatic scheduler. It writes a schedule with the commands that users have."""

from distal_legate.auto.scheduler import automatic

__all__ = ["automatic"]
