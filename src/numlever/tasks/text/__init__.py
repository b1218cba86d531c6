"""What ordinary text states: its numbers and its calculations, each with its place in the text."""
