"""The experiments of the two source papers, repeated on a clinic's own data."""
