"""What a workspace keeps on disk, and the rules for reusing it."""
