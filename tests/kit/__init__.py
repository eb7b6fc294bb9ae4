"""Fixtures built with pydicom alone, so that they do not share the product's mistakes."""
