"""What database targets share: turning a window of changes into a few bulk statements."""
