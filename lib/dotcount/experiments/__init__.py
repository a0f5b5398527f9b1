"""The runs behind each table, their records, and the verdicts drawn from them."""
