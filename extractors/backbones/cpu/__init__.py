"""Runs the networks quickly on a CPU."""
