"""What the daemon tells its operator, and what it learns of its host."""
