"""People's label files: reading them, and finding the videos that they name."""
