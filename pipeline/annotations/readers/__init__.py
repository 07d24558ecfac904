"""One reader for each layout of labels. `pipeline.annotations.formats` chooses among them."""
