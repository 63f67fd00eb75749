"""What is stored, with its schema."""
