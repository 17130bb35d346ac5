"""What a program's graph proves about its posterior. Anything unknown proves nothing."""
