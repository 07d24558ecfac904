"""Actions from video-level tags: W-TALC, DELU, and what the two share."""
