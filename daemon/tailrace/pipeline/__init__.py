"""One task's life: the load, the buffers and the checkpoint."""
