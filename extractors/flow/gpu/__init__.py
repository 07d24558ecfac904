"""TV-L1 on a GPU: in Triton, and in plain PyTorch where Triton cannot run."""
