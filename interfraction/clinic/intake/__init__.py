"""Objects arrive by C-STORE, import or pull, and are archived and catalogued here."""
