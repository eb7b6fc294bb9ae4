"""All networks share these cached cases, augmented patches, training loop and model bundles."""
