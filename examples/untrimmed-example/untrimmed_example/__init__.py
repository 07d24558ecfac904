"""A method, a backbone and a label reader. Each is imported only when it is used."""
