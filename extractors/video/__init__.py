"""A video file as a player shows it: `decoder` reads, `timeline` times, `picture` draws."""
