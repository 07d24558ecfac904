"""The one trainer, its checkpoints, and a trained model at work."""
