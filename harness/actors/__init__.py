"""A session's tasks and the channels between them. They move data and act; the core decides."""
