"""Each module here is one dose method; see `interfraction.pipeline.dose_engine`."""
