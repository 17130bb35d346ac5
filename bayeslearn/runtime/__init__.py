"""Precision, compile caches, threads, devices and progress."""
