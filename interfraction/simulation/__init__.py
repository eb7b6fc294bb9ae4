"""Generated patients, their days of treatment and their CBCTs."""
