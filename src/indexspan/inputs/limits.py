"""The largest inputs that are accepted. Each is well above real use, and is checked before the work it would cause."""

MAX_FORMULA_LENGTH = 50_000
MAX_NESTING = 40
MAX_COLUMNS = 5_000
MAX_RESPONSES = 100_000
MAX_LEVELS = 1_000
MAX_CELLS = 2_000_000_000
MAX_REPEATED_CELLS = 200_000_000
MAX_TOTAL_FREQUENCY = 10**15
MAX_BASIS_COLUMNS = 30
MAX_TITLE_ROWS = 200
MAX_MODEL_BYTES = 1 << 30
