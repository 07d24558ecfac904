"""The local server of `pipeline review`: its candidates, queues, videos and retraining."""
