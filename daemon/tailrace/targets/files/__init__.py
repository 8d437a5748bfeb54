"""S3 and local folders as targets, in the layout that DMS writes."""
