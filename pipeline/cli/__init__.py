"""The `pipeline` command: `app` gathers the commands, `main` starts it and words its errors."""
