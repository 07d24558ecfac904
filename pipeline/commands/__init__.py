"""One typed function for each command. The CLI only parses options and prints results."""
