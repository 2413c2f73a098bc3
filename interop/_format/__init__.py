"""What an author writes, and which rule wins."""
