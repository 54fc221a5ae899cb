"""The stated limits. Each is set above real use, and passing it is refused before long work."""

MAX_CLASSES = 10_000
MAX_CATEGORIES = 1_000_000
MAX_FEATURES = 50_000_000
MAX_ROWS = 2_000_000_000
MAX_MODEL_BYTES = 8 << 30

# The share of a worker's memory that one parsed Parquet footer may take.
MAX_FOOTER_SHARE = 0.5
