"""Word problems: their task, the built-in stories, the user's files, and the answer that a solution reaches."""
