"""TV-L1 optical flow: `tvl1` holds the pyramid, `kernel` the solver, `simd` its vectors."""
