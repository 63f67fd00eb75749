"""What is made from records: the terminal's tables, pages and the C header. Nothing here compiles or judges."""
