"""Draws a run's tables, and says its headline figures in sentences. Measures nothing itself."""
