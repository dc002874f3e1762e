"""What is done to a list of steps, for any device."""
