"""Working on a device: batches that fit it, and copies that do not hold it up."""
