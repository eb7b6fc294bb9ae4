"""DICOM, NIfTI and folders are read into the core types here, and written from them."""
