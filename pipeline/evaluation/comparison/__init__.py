"""Sets runs side by side on the same videos, with a paired interval for each difference."""
