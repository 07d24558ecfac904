"""The short list in a researcher's terms: events found and missed, and errors of count and time."""
