"""The automatic scheduler. It writes a schedule with the commands that users have."""
