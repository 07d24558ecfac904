"""Models whose rows share a space with text: the families of X-CLIP, SigLIP and CLIP."""
