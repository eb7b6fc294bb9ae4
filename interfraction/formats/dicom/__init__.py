"""DICOM objects are read into the core types here, and written from them."""
