"""The demo, and the local broker and worker processes that it runs."""
