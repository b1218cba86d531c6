"""The methods that several experiments share: probes, directions, patching, searches, statistics and verdicts."""
