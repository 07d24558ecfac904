"""TV-L1 on the CPU, in Numba."""
