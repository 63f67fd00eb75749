"""What is made from records: the terminal table and the files of a model. Nothing here compiles or judges."""
