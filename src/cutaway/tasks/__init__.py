"""What people do with a model. Each task is written once, against the backend protocol."""
