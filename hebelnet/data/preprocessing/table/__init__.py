"""What is particular to the preprocessing of a table, whose columns have names and types."""
