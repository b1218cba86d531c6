"""What every experiment is made of: its declaration, its steps, their results and their costs."""
