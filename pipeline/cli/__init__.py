"""The `pipeline` command: `app` declares the options, `main` starts it and words its errors."""
