"""Host many tasks: the DMS API and the web console."""
