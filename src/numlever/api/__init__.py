"""The public functions, which join experiments to runs and reports."""
