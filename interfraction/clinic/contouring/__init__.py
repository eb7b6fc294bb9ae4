"""A queued scan is claimed, taken through the pipeline and stored here."""
