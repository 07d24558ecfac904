"""The networks that turn frames or flow into feature rows. `streams` lists them."""
