"""How much input is taken. Each limit is far above real use, and is checked before the work that it bounds."""

FILE_BYTES = 100_000_000
ROWS = 1_000_000
DIGITS = 1000  # in an operand
PROMPT_CHARACTERS = 10_000
NESTING = 50  # levels of JSON
JSON_VALUES = 12_000_000
STUDY_FILE_BYTES = 1_000_000
