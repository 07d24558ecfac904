"""TV-L1 optical flow: `settings` defines it, `cpu` and `gpu` compute it, `solvers` chooses."""
