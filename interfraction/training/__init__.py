"""Cached cases, the samples drawn from them, the one training loop, and model bundles."""
