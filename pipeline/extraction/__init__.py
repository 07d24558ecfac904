"""From a folder to cached features: find the videos, settle the recipe, work through them."""
